package why

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/cli"
)

// Read finds what blocks the deletion of a target.
func Read(ctx context.Context, s *cli.Session, target cli.Target) (*Input, error) {
	in := &Input{}
	if err := in.read(ctx, s, target); err != nil {
		return nil, err
	}
	namespaceGone := func(r *cli.Refusal) bool { return r.Reason == v1alpha1.BlockedNamespaceGone }
	if in.namespaceGone || slices.ContainsFunc(in.subject.refusals, namespaceGone) {
		in.confined = isConfined(ctx, s)
	}
	in.ClusterState = s.State()
	return in, nil
}

// isConfined reports whether the admission policy on Sexton's account is in force.
func isConfined(ctx context.Context, s *cli.Session) bool {
	bindings := s.Clients.Kube.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings()
	_, err := bindings.Get(ctx, bypass.Confinement, metav1.GetOptions{})
	if !apierrors.IsNotFound(err) {
		s.NoteUnread("Sexton's admission policy", err)
	}
	return err == nil
}

func (in *Input) read(ctx context.Context, s *cli.Session, target cli.Target) error {
	subject, findErr := s.Find(ctx, target)
	in.subject = &node{Meta: subject}
	notFound := errors.Is(findErr, cli.ErrNotFound)
	if subject == nil || notFound {
		in.record = lastRecord(ctx, s, target)
	}
	switch {
	case in.record != nil:
		return nil
	case subject == nil:
		return findErr
	case notFound && cli.IsNamespace(subject) && object.ValidNamespace(subject.Name):
		in.namespaceGone = true
	case findErr != nil:
		refusal := s.RefusalOf(ctx, findErr, subject)
		if refusal == nil {
			return findErr
		}
		in.unlisted = []*cli.Refusal{refusal}
		return nil
	case !subject.Terminating():
		in.subject.refusals = s.NewDryRunner(subject).Refusals(ctx, subject)
		return nil
	}
	if err := in.trace(ctx, s); err != nil {
		return err
	}
	if in.namespaceGone && len(in.contents) == 0 {
		return findErr
	}
	return nil
}

// lastRecord returns the record of the latest owner with a target's name, or nil. The CRD may have gone too.
func lastRecord(ctx context.Context, s *cli.Session, target cli.Target) (last *v1alpha1.Cleanup) {
	if _, builtIn := s.BuiltInResource(target.Type); builtIn {
		return nil
	}
	isOfTarget := s.RecordsOf(target)
	s.EachRecord(ctx, func(cleanup *v1alpha1.Cleanup) {
		if isOfTarget(cleanup) && (last == nil || cleanup.Spec.DeletedAt.After(last.Spec.DeletedAt.Time)) {
			last = cleanup
		}
	})
	return last
}

// trace reads what a terminating subject waits for, and what its contents wait for.
func (in *Input) trace(ctx context.Context, s *cli.Session) error {
	subject := in.subject.Meta
	hasOwners := len(subject.References) > 0 || link.Marked(subject)
	scope, err := s.LoadScope(ctx, subject, hasOwners)
	if err != nil {
		return err
	}
	t := &tracer{
		Session:       s,
		dryRunner:     s.NewDryRunner(subject),
		quotes:        newConditionsAndEvents(s),
		forecasts:     map[types.UID]*deletion.Forecast{},
		kinds:         map[schema.GroupKind]bool{},
		traced:        map[types.UID]bool{},
		namespaceGone: in.namespaceGone,
	}
	contents := scope.Contents
	for _, m := range contents {
		t.traced[m.UID] = true
	}
	if cli.IsNamespace(subject) {
		contents = append(contents, abandonedWitnesses(s)...)
	}
	in.subject, err = t.trace(ctx, subject)
	if err != nil {
		return err
	}
	for _, m := range contents {
		n, err := t.trace(ctx, m)
		if err != nil {
			return err
		}
		in.contents = append(in.contents, n)
	}

	in.needed = s.NeededObjects(ctx, t.needed)
	for _, p := range s.Policies.Active() {
		if t.kinds[p.Resource.GroupKind()] {
			in.kinds = append(in.kinds, p)
		}
	}
	for _, failure := range scope.Unlisted {
		if refusal := s.RefusalOf(ctx, failure.Err, &object.Meta{Resource: failure.Resource}); refusal != nil {
			in.unlisted = append(in.unlisted, refusal)
		}
	}
	if cli.IsNamespace(subject) && !in.namespaceGone {
		in.apis = s.UnavailableAPIs(ctx)
		in.hold, in.held = s.NamespaceHold(ctx, subject, scope.Contents)
		if whole, err := s.Clients.Kube.CoreV1().Namespaces().Get(ctx, subject.Name, metav1.GetOptions{}); err == nil {
			in.namespace = whole
		}
	}
	return ctx.Err()
}

// abandonedWitnesses lists the witnesses that hold a namespace after their owner has gone.
func abandonedWitnesses(s *cli.Session) []*object.Meta {
	return slices.DeleteFunc(slices.Clone(s.Witnesses), func(witness *object.Meta) bool {
		uid, _ := witness.Labels.Get(v1alpha1.WitnessKey)
		_, exists := s.Reader.Cache.Object(types.UID(uid))
		return exists
	})
}

// A tracer follows what each object waits for, and visits no object twice.
type tracer struct {
	*cli.Session
	dryRunner *cli.DryRunner
	quotes    *conditionsAndEvents
	forecasts map[types.UID]*deletion.Forecast
	// kinds are those of the owners in forecasts.
	kinds  map[schema.GroupKind]bool
	traced map[types.UID]bool
	// needed are the objects met so far that have sexton.dev/needed.
	needed []*object.Meta
	// namespaceGone is true if the subject is a namespace that was forced away, which explains every refusal.
	namespaceGone bool
}

func (t *tracer) trace(ctx context.Context, m *object.Meta) (*node, error) {
	t.traced[m.UID] = true
	n := &node{Meta: m}
	if !t.namespaceGone {
		n.refusals = t.dryRunner.Refusals(ctx, m)
	}
	if !m.Terminating() {
		return n, nil
	}
	if m.HasFinalizer(v1alpha1.NeededFinalizer) {
		t.needed = append(t.needed, m)
	}
	if len(m.Finalizers) > 0 && !cli.IsContainer(m) {
		t.CheckRights(ctx, m.Resource)
	}
	t.quotes.addTo(ctx, n)
	if err := t.addForecasts(ctx, n); err != nil {
		return nil, err
	}
	if n.forecast != nil {
		t.addControllerRefusals(n)
	}
	for _, awaited := range t.awaited(n) {
		if t.traced[awaited.UID] {
			continue
		}
		dependent, err := t.trace(ctx, awaited)
		if err != nil {
			return nil, err
		}
		n.dependents = append(n.dependents, dependent)
	}
	return n, nil
}

func (t *tracer) addForecasts(ctx context.Context, n *node) (err error) {
	n.forecast, err = t.forecastOf(ctx, link.Owner{Meta: n.Meta})
	if err != nil || n.forecast != nil {
		return err
	}
	n.ownerForecast, err = t.forecastOfOwner(ctx, n.Meta)
	if err != nil {
		return err
	}
	n.builtInForecast, err = t.BuiltInForecast(ctx, n.Meta)
	return err
}

// addControllerRefusals adds what refuses the controller's writes for an owner, and does not show in a dry run.
func (t *tracer) addControllerRefusals(n *node) {
	if refusals := cli.DataRefusals(n.forecast); len(refusals) > 0 {
		n.refusals = append(n.refusals, refusals...)
		return
	}
	blocker := t.Records[n.UID].Blocker
	if blocker == nil || len(n.refusals) > 0 || t.namespaceGone {
		return
	}
	// A dry run is made with the user's rights, and the controller's may differ. Nor does a dry run try a detach.
	rightsDiffer := t.dryRunner.Inconclusive || blocker.Reason == v1alpha1.BlockedForbidden
	detaches := slices.ContainsFunc(n.forecast.Kept, deletion.Stake.Endangered)
	if rightsDiffer || detaches {
		n.refusals = []*cli.Refusal{{Blocker: *blocker}}
	}
}

// forecastOf returns nil for an object that is not a terminating owner.
func (t *tracer) forecastOf(ctx context.Context, owner link.Owner) (*deletion.Forecast, error) {
	m := owner.Meta
	if known := t.forecasts[m.UID]; known != nil || !m.Terminating() || !t.CanOwn(m) {
		return known, nil
	}
	t.LoadNamespace(ctx, m.Namespace)
	forecast, err := t.Forecast(ctx, m, cli.Assumptions{OwnerGone: owner.Gone, WithData: true})
	if err != nil {
		return nil, err
	}
	t.forecasts[m.UID] = forecast
	t.kinds[m.Resource.GroupKind()] = true
	t.CheckRightsFor(ctx, forecast)
	return forecast, nil
}

// forecastOfOwner finds the deletion that has an object for a dependent. It returns nil if there is none.
func (t *tracer) forecastOfOwner(ctx context.Context, m *object.Meta) (*deletion.Forecast, error) {
	for _, uid := range link.OwnersOf(m) {
		owner, found := t.Reader.Cache.Owner(uid)
		if !found {
			continue
		}
		if forecast, err := t.forecastOf(ctx, owner); forecast != nil || err != nil {
			return forecast, err
		}
	}
	return nil, nil
}

// awaited lists the dependents for which the garbage collector or Sexton holds an object.
func (t *tracer) awaited(n *node) (awaited []*object.Meta) {
	if n.HasFinalizer(metav1.FinalizerDeleteDependents) {
		for _, m := range t.Reader.Cache.Candidates(n.Meta) {
			if ref, found := m.ReferenceTo(n.UID); found && cli.BlocksOwner(ref) {
				awaited = append(awaited, m)
			}
		}
	}
	if n.forecast != nil && n.HasFinalizer(v1alpha1.Finalizer) && len(n.forecast.Snapshot.Holding()) == 0 {
		for _, d := range n.forecast.Dependents {
			if d.Goes() && !t.SextonLacks(d.Resource, cli.ToWatch) {
				awaited = append(awaited, d.Meta)
			}
		}
	}
	return cli.Sorted(awaited)
}
