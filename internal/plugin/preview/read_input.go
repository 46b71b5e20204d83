package preview

import (
	"context"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/protect"
)

// read finds all that the deletion of a target would concern.
func read(ctx context.Context, s *cli.Session, target cli.Target, cascade metav1.DeletionPropagation) (*Input, error) {
	subject, err := s.Find(ctx, target)
	if err != nil {
		return nil, err
	}
	scope, err := s.LoadScope(ctx, subject, true)
	if err != nil {
		return nil, err
	}
	if cascade == metav1.DeletePropagationOrphan && cli.IsContainer(subject) {
		return nil, fmt.Errorf("deleting a %s never orphans its objects", subject.Resource.Kind)
	}
	r := newReader(s, subject, scope.Members(), cascade)
	r.loss = r.findOperatorLoss(scope.Namespace)
	if err := r.readDescendants(ctx); err != nil {
		return nil, err
	}
	if err := r.readStranded(ctx); err != nil {
		return nil, err
	}
	r.readInside(ctx)
	r.readRights(ctx)
	r.in.ClusterState = s.State()
	r.in.limitToSextonsRights()
	return r.in, ctx.Err()
}

// ReadTerminating finds all that goes with some owners whose deletion has begun. The session must have loaded the
// subject's scope.
func ReadTerminating(ctx context.Context, s *cli.Session, subject *object.Meta, owners []*object.Meta) (*Input, error) {
	r := newReader(s, subject, owners, metav1.DeletePropagationBackground)
	if err := r.readDescendants(ctx); err != nil {
		return nil, err
	}
	r.in.ClusterState = s.State()
	return r.in, ctx.Err()
}

// A reader fills an Input.
type reader struct {
	*cli.Session
	in       *Input
	isMember map[types.UID]bool
	loss     operatorLoss
}

func newReader(
	s *cli.Session, subject *object.Meta, members []*object.Meta, cascade metav1.DeletionPropagation,
) *reader {
	return &reader{
		Session:  s,
		isMember: uidsOf(members),
		in: &Input{
			Subject:       subject,
			Members:       members,
			Forecasts:     map[types.UID]*deletion.Forecast{},
			Refusals:      map[types.UID][]*cli.Refusal{},
			cascade:       cascade,
			referrers:     map[types.UID][]*object.Meta{},
			inside:        map[types.UID][]*object.Meta{},
			losesOperator: map[types.UID][]string{},
			awaited:       map[types.UID]bool{},
		},
	}
}

// readDescendants follows references and links from the members down.
func (r *reader) readDescendants(ctx context.Context) error {
	in := r.in
	r.readNamespaceHold(ctx)
	dryRunner := r.NewDryRunner(in.Subject)
	for _, m := range in.Members {
		in.Refusals[m.UID] = dryRunner.Refusals(ctx, m)
	}
	if cli.IsContainer(in.Subject) && !in.Subject.Terminating() {
		in.Refusals[in.Subject.UID] = dryRunner.Refusals(ctx, in.Subject)
	}

	state := r.State()
	reached := slices.Clone(in.Members)
	for i := 0; i < len(reached); i++ { // The list grows.
		m := reached[i]
		if _, visited := in.referrers[m.UID]; visited {
			continue
		}
		in.referrers[m.UID] = cli.Sorted(r.Reader.Cache.Candidates(m))
		reached = append(reached, in.referrers[m.UID]...)
		if !r.CanOwn(m) {
			continue
		}
		// The opt-in is assumed only of the members.
		if r.isMember[m.UID] || state.Sexton == cli.Present && state.Enforces(m) {
			if err := r.readForecast(ctx, m); err != nil {
				return err
			}
		}
	}
	in.needed = r.NeededObjects(ctx, reached)
	in.notCovered = r.findNotCovered()
	return nil
}

// readInside reads the PVCs of each Namespace among the descendants, and the objects of each CRD.
func (r *reader) readInside(ctx context.Context) {
	for _, m := range r.descendants() {
		if _, read := r.in.inside[m.UID]; read || !cli.IsContainer(m) {
			continue
		}
		listing := cli.Listing{Resource: kube.PVCs, Namespace: m.Name}
		if !cli.IsNamespace(m) {
			p := r.Policies.Named(m.Name)
			if p == nil {
				continue
			}
			listing = cli.Listing{Resource: p.Resource}
		}
		var objects []*object.Meta
		add := func(found *object.Meta) error {
			objects = append(objects, found)
			return nil
		}
		err := r.Reader.Live.Each(ctx, listing.Resource, listing.Namespace, metav1.ListOptions{}, add)
		r.NoteUnread(listing.Resource.String(), err)
		r.in.inside[m.UID] = cli.Sorted(objects)
	}
}

// descendants lists the objects that point at a member or at another descendant, once for each that they point at.
func (r *reader) descendants() []*object.Meta {
	return slices.Concat(slices.Collect(maps.Values(r.in.referrers))...)
}

// readRights checks Sexton's rights to all that the deletion reaches.
func (r *reader) readRights(ctx context.Context) {
	for _, forecast := range r.in.Forecasts {
		r.CheckRightsFor(ctx, forecast)
	}
	var resources []*object.Resource
	for _, m := range slices.Concat(r.in.Members, r.descendants()) {
		resources = append(resources, m.Resource)
	}
	r.CheckRights(ctx, resources...)
}

func (r *reader) readNamespaceHold(ctx context.Context) {
	r.in.hold, _ = r.NamespaceHold(ctx, r.in.Subject, nil)
	if r.in.hold.Reason != protect.Holding {
		return
	}
	r.in.awaited = uidsOf(r.in.hold.Owners())
}

func (r *reader) readForecast(ctx context.Context, m *object.Meta) error {
	in := r.in
	assume := cli.Assumptions{
		Propagation: v1alpha1.PropagationCascade,
		GoesToo:     func(other *object.Meta) bool { return r.isMember[other.UID] },
		WithData:    !cli.IsNamespace(in.Subject), // In a deleted namespace everything goes anyway.
	}
	if in.cascade == metav1.DeletePropagationOrphan && r.isMember[m.UID] {
		assume.Propagation = v1alpha1.PropagationOrphan
	}
	if !in.awaited[m.UID] {
		assume.Amend = func(snapshot *deletion.Snapshot) { r.applyLoss(ctx, snapshot) }
	}
	forecast, err := r.Forecast(ctx, m, assume)
	if err != nil {
		return err
	}
	in.Forecasts[m.UID] = forecast
	in.Refusals[m.UID] = slices.Concat(in.Refusals[m.UID], cli.DataRefusals(forecast))
	return nil
}

// findNotCovered lists the Secrets and PVCs that match the rule of an owner that goes, and that the rule does not
// cover.
func (r *reader) findNotCovered() []*object.Meta {
	going := map[object.Key]bool{}
	for _, forecast := range r.in.Forecasts {
		going[forecast.Snapshot.Owner.Key()] = true
	}
	namesGoingOwner := func(hint link.OwnerHint) bool { return going[hint.Owner] }
	policies := r.Reader.Settings.Policies()
	return r.Cached(func(m *object.Meta) bool {
		return cli.IsDataKind(m.Resource.GroupKind()) && !m.Controlled() &&
			slices.ContainsFunc(link.UncoveredByRule(m, policies), namesGoingOwner)
	})
}

// An operatorLoss is what a deletion takes away of whatever operator the subject may be a part of.
type operatorLoss struct {
	// namespace is where the deletion happens, and wholeNamespace is true if that namespace goes itself.
	namespace      string
	wholeNamespace bool
	// parts are workloads, pods and ServiceAccounts, as Meta.String names them.
	parts map[string]bool
}

var operatorParts = []schema.GroupKind{
	{Kind: "Pod"},
	{Kind: "ServiceAccount"},
	{Group: "apps", Kind: "Deployment"},
	{Group: "apps", Kind: "StatefulSet"},
	{Group: "apps", Kind: "DaemonSet"},
}

func (r *reader) findOperatorLoss(namespace string) operatorLoss {
	loss := operatorLoss{namespace: namespace, wholeNamespace: cli.IsNamespace(r.in.Subject), parts: map[string]bool{}}
	if r.in.Subject.Controlled() {
		return loss // The subject's controller replaces it.
	}
	seen := map[*object.Meta]bool{}
	for queue := slices.Clone(r.in.Members); len(queue) > 0; queue = queue[1:] {
		m := queue[0]
		if slices.Contains(operatorParts, m.Resource.GroupKind()) {
			loss.parts[m.String()] = true
		}
		for _, d := range r.Reader.Cache.Candidates(m) {
			if r.in.cascade != metav1.DeletePropagationOrphan && !seen[d] && link.PointsAt(d, m.UID) {
				seen[d] = true
				queue = append(queue, d)
			}
		}
	}
	return loss
}

// applyLoss changes the operators of a snapshot to what the deletion leaves of them, and notes the finalizers whose
// operator is then worse off.
func (r *reader) applyLoss(ctx context.Context, snapshot *deletion.Snapshot) {
	owner := snapshot.Owner.Meta
	for finalizer, facts := range snapshot.Operators {
		before := facts.Judge(r.Clock.Now()).State
		facts.Candidates = slices.Clone(facts.Candidates)
		for i := range facts.Candidates {
			r.applyLossTo(ctx, &facts.Candidates[i], owner)
		}
		if facts.Judge(r.Clock.Now()).State != before {
			snapshot.Operators[finalizer] = facts
			r.in.losesOperator[owner.UID] = append(r.in.losesOperator[owner.UID], finalizer)
		}
	}
}

func (r *reader) applyLossTo(ctx context.Context, c *operator.Candidate, owner *object.Meta) {
	loss := r.loss
	namespaceGoes := func(namespace string) bool { return loss.wholeNamespace && namespace == loss.namespace }
	goes := func(kind, name string) bool {
		return namespaceGoes(c.Account.Namespace) || loss.parts[kind+" "+c.Account.Namespace+"/"+name]
	}
	c.Pods = slices.DeleteFunc(slices.Clone(c.Pods), func(pod operator.Pod) bool { return goes("Pod", pod.Name) })
	c.Workloads = slices.DeleteFunc(slices.Clone(c.Workloads), func(name string) bool { return loss.parts[name] })
	if goes("ServiceAccount", c.Account.Name) {
		c.Exists = false
		c.Pods = nil
	}
	if namespaceGoes(owner.Namespace) && c.MayUpdate {
		// Only a right that holds everywhere outlasts the namespace's RoleBindings.
		account := operator.Candidate{Account: c.Account}
		anywhere := &object.Meta{Resource: owner.Resource}
		c.MayUpdate = r.Reader.Operators.Inspect(ctx, account, anywhere, kube.Cached, cli.LookupMaxAge).MayUpdate
	}
}

// readStranded adds the owners that the deletion leaves behind without their operator.
func (r *reader) readStranded(ctx context.Context) error {
	if len(r.loss.parts) == 0 {
		return nil
	}
	// The scope has the kinds that are opted in. An owner of any other kind hangs just the same.
	var more []cli.Listing
	for _, p := range r.Policies.All() {
		unlisted := p.Mode == config.Off && !r.Assumes(p.Resource.GroupKind())
		if unlisted && r.mayLoseOperator(ctx, &object.Meta{Resource: p.Resource}) {
			more = append(more, cli.Listing{Resource: p.Resource, Namespace: r.loss.namespace, Wide: true})
		}
	}
	r.LoadInScope(ctx, more...)

	assume := cli.Assumptions{
		Propagation: v1alpha1.PropagationCascade,
		Amend:       func(snapshot *deletion.Snapshot) { r.applyLoss(ctx, snapshot) },
	}
	for _, m := range r.Cached(func(m *object.Meta) bool { return len(config.OperatorFinalizers(m)) > 0 }) {
		if _, goes := r.in.referrers[m.UID]; goes || !r.CanOwn(m) || !r.mayLoseOperator(ctx, m) {
			continue
		}
		forecast, err := r.Forecast(ctx, m, assume)
		if err != nil {
			return err
		}
		if len(r.in.losesOperator[m.UID]) > 0 {
			r.in.stranded = append(r.in.stranded, m)
			r.in.Forecasts[m.UID] = forecast
		}
	}
	return nil
}

// mayLoseOperator reports whether an account in the deletion's namespace may be an owner's operator.
func (r *reader) mayLoseOperator(ctx context.Context, owner *object.Meta) bool {
	granted, err := r.Reader.Operators.Granted(ctx, owner, cli.LookupMaxAge)
	if err != nil {
		r.NoteOperatorUnread()
	}
	accounts := slices.Concat(granted, r.Policies.Kind(owner.Resource.GroupKind()).Operators)
	for _, source := range link.FinalizerSources(owner) {
		if account, err := config.ParseAccount(source.Account); err == nil {
			accounts = append(accounts, account)
		}
	}
	return slices.ContainsFunc(accounts, func(a config.Account) bool { return a.Namespace == r.loss.namespace })
}
