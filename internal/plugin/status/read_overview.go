package status

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/internal/record"
	"sexton.dev/sexton/internal/registration"
)

// read finds how Sexton and some kinds stand, in the whole cluster. Without targets, that is every kind.
func read(ctx context.Context, s *cli.Session, targets []string) (*overview, error) {
	// An alert may name a built-in resource. Those have no row, and are shown whatever the targets are.
	named, err := s.KindsNamed(slices.DeleteFunc(slices.Clone(targets), func(target string) bool {
		_, builtIn := s.BuiltInResource(target)
		return builtIn
	}))
	if err != nil {
		return nil, err
	}
	o := &overview{targeted: len(targets) > 0, forecasts: map[types.UID]*deletion.Forecast{}}
	for _, p := range s.Policies.All() {
		if isShown(p) && (!o.targeted || slices.Contains(named, p)) {
			o.kinds = append(o.kinds, &kindOverview{Policy: p})
		}
	}
	o.readOwners(ctx, s)
	workqueue.ParallelizeUntil(ctx, cli.Workers, len(o.kinds), func(i int) { readOperator(ctx, s, o.kinds[i]) })

	var required []*object.Resource
	for _, p := range o.policies() {
		required = append(required, cli.RequiredResources(p)...)
	}
	s.CheckRights(ctx, required...)
	o.readRecords(ctx, s)
	if err := o.readForecasts(ctx, s); err != nil {
		return nil, err
	}
	for _, name := range s.Policies.Terminating() {
		namespace := protect.Identify(s.Policies.Namespace(name))
		if hold, _ := s.NamespaceHold(ctx, namespace, nil); hold.Reason != "" {
			o.holds = append(o.holds, heldNamespace{namespace, hold})
		}
	}
	if s.State().Sexton == cli.Present {
		o.unreached = readUnreached(ctx, s)
	}
	o.ClusterState = s.State()
	return o, ctx.Err()
}

func (o *overview) readOwners(ctx context.Context, s *cli.Session) {
	var listings []cli.Listing
	byKind := map[schema.GroupKind]*kindOverview{}
	for _, k := range o.kinds {
		listings = append(listings, s.Everywhere(k.Resource))
		byKind[k.Resource.GroupKind()] = k
	}
	s.Load(ctx, cli.AnyObject, listings...)
	for _, m := range s.Cached(cli.AnyObject) {
		s.LoadNamespace(ctx, m.Namespace)
		if k := byKind[m.Resource.GroupKind()]; k != nil {
			k.owners = append(k.owners, m)
		}
	}
}

// readOperator judges a kind's operator as it would be for one of the kind's owners.
func readOperator(ctx context.Context, s *cli.Session, k *kindOverview) {
	owner, finalizer := k.typicalOwner()
	if finalizer == "" && len(k.Operators) == 0 {
		return
	}
	facts := s.Reader.Operators.Find(ctx, owner, k.Policy, finalizer, kube.Cached)
	if len(k.owners) == 0 {
		// An operator may have rights in some namespaces only, and nothing shows yet where it will need them.
		facts.Candidates = slices.Clone(facts.Candidates)
		for i := range facts.Candidates {
			facts.Candidates[i].MayUpdate = true
		}
	}
	k.operator = new(s.QualifyOperator(facts, k.Resource).Judge(s.Clock.Now()))
	for _, c := range facts.Candidates {
		if c.Named {
			k.accounts = append(k.accounts, c.Account.String())
		}
	}
}

func (o *overview) readRecords(ctx context.Context, s *cli.Session) {
	byCRD := map[string]*kindOverview{}
	for _, k := range o.kinds {
		byCRD[k.Name()] = k
	}
	o.alive = s.Cached(restoredAndAlive)
	var unlisted []*v1alpha1.Cleanup
	s.EachRecord(ctx, func(cleanup *v1alpha1.Cleanup) {
		cleanup = record.WithoutManifest(*cleanup)
		k := byCRD[cleanup.Spec.CRD]
		if k != nil {
			k.records = append(k.records, cleanup)
		} else if cleanup.Spec.CRD == "" && cleanup.Status.Phase != v1alpha1.PhaseFinished {
			o.builtIn = append(o.builtIn, cleanup)
		}
		if !record.Unresolved(cleanup) || k == nil && o.targeted {
			return
		}
		o.leaks++
		// A release by hand needs no opt-in, so the owner's kind may not have been listed.
		if k == nil && s.Policies.Named(cleanup.Spec.CRD) != nil {
			unlisted = append(unlisted, cleanup)
		}
	})
	for _, cleanup := range unlisted {
		m, _ := s.Namesake(ctx, cleanup.Spec.Owner)
		if m != nil && m.RestoredFrom() == cleanup.Name && restoredAndAlive(m) {
			o.alive = append(o.alive, m)
		}
	}
}

// readForecasts asks the controller's own code about each deletion that is under way, as if its kind enforced.
func (o *overview) readForecasts(ctx context.Context, s *cli.Session) error {
	var terminating []*object.Meta
	for _, k := range o.kinds {
		for _, m := range k.owners {
			if m.Terminating() && s.Policies.Mode(k.Policy, m.Namespace) > config.Off {
				terminating = append(terminating, m)
			}
		}
	}
	if len(terminating) == 0 {
		return nil
	}
	s.LoadAround(ctx, terminating, "", false)
	state := s.State()
	for _, m := range terminating {
		forecast, err := s.Forecast(ctx, m, cli.Assumptions{
			// Only the verdict of an audit tells which data a release would keep.
			WithData: !state.Enforces(m),
			// The controller has watched the deletion begin, and has put on record what it saw.
			Amend: func(snapshot *deletion.Snapshot) {
				snapshot.Seen = cmp.Or(snapshot.Seen, snapshot.Previous.Propagation)
			},
		})
		if err != nil {
			return err
		}
		s.CheckRightsFor(ctx, forecast)
		o.forecasts[m.UID] = forecast
	}
	return nil
}

// readUnreached finds the kinds of webhook configuration whose webhooks the API server does not reach.
// For a user who may not create a record, nothing shows that.
func readUnreached(ctx context.Context, s *cli.Session) []*object.Resource {
	unreached, err := registration.Probe(ctx, s.Config, s.Clock.Now())
	if err != nil {
		return nil
	}
	return unreached
}
