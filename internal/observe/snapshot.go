package observe

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/cache"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/policy"
)

// ErrBehind says that a live read contradicts a cache, which will catch up.
var ErrBehind = errors.New("the cache is behind")

// Question asks about the deletion of one owner.
type Question struct {
	Owner link.Owner
	// Previous is the last status.
	Previous v1alpha1.CleanupStatus
	// AssumeOptIn treats the owner's kind and namespace as enforcing.
	AssumeOptIn bool
	IgnorePause bool
	// Foresee asks for what the dependents' fates rest on, although the operator still goes first.
	Foresee bool
	// Stakes asks for the data that a release would concern. Nothing may be released on a snapshot without it.
	Stakes bool
}

// Snapshot assembles what plan needs. Dependents always come from the cache,
// since every write to one is guarded by its resource version.
func (o *Observer) Snapshot(ctx context.Context, q Question, fresh cache.Freshness) (*plan.Snapshot, error) {
	s := &plan.Snapshot{Owner: q.Owner, Previous: q.Previous, IgnorePause: q.IgnorePause}
	if err := o.readOwner(ctx, s, fresh); err != nil {
		return nil, err
	}
	policies, err := o.readSettings(ctx, s, q.AssumeOptIn, fresh)
	if err != nil {
		return nil, err
	}
	if !s.Owner.Terminating() {
		return s, nil
	}
	if s.Owner.Gone {
		s.Owner.Meta = link.WithRecordedSources(s.Owner.Meta, s.Previous)
	}
	if s.Mode > policy.Off {
		o.readDependents(ctx, s, policies, fresh, q.Foresee || s.DecidesDependents())
		s.Operators = map[string]plan.Operator{}
		for _, finalizer := range s.Finalizers() {
			if !s.Policy.Unclaimed(finalizer) {
				s.Operators[finalizer] = o.Operators.Find(ctx, s.Owner.Meta, s.Policy, finalizer, fresh)
			}
		}
	}
	if s.Mode == policy.Enforce && q.Stakes {
		o.readStakes(ctx, s, policies)
	}
	if s.Mode == policy.Enforce && fresh == cache.Live && len(s.Holding()) > 0 && s.Policy.CollectDependents {
		s.Uncovered = o.readUncovered(ctx, s, policies)
	}

	// The owner was read first, so a witness that still references it shows
	// that no orphaning had finished by then.
	s.Witness, _ = o.witness(ctx, s.Owner.Meta, cache.Cached)
	if s.Witness.Meta != nil || slices.ContainsFunc(s.Dependents, func(d plan.Dependent) bool { return !d.Referenced }) {
		// Whoever may not read witnesses knows less, but is not stuck.
		if s.Witness, err = o.witness(ctx, s.Owner.Meta, fresh); err != nil && !apierrors.IsForbidden(err) {
			return nil, err
		}
	}
	return s, nil
}

func (o *Observer) readOwner(ctx context.Context, s *plan.Snapshot, fresh cache.Freshness) error {
	cached := s.Owner
	// Both must be of one moment, for the version to vouch for what was seen.
	if current, seen, found := o.Cache.Watched(cached.UID); found && current.ResourceVersion == cached.ResourceVersion {
		s.Seen = seen
	} else if cached.Orphaning {
		s.Seen = v1alpha1.PropagationOrphan
	}
	if fresh == cache.Cached {
		s.Namesake = cached.Gone && slices.ContainsFunc(o.Cache.Named(cached.Resource.GroupKind(), cached.Key().Digest()),
			func(other link.Owner) bool { return !other.Gone })
		return nil
	}
	live, err := o.Reader.getOwner(ctx, cached.Meta)
	if err != nil {
		return err
	}
	if exists := live != nil && live.UID == cached.UID; exists == cached.Gone || exists && live.Terminating() != cached.Terminating() {
		return ErrBehind
	}
	if cached.Gone {
		s.Namesake = live != nil
		return nil
	}
	s.Owner.Meta, s.Behind = live, live.ResourceVersion != cached.ResourceVersion
	if s.Behind && s.Seen == v1alpha1.PropagationCascade {
		s.Seen = ""
	}
	return nil
}

func (o *Observer) readSettings(ctx context.Context, s *plan.Snapshot, assume bool, fresh cache.Freshness) (*policy.Set, error) {
	policies, kind, name := o.Settings.Policies(), s.Owner.Resource.GroupKind(), s.Owner.Namespace
	irreversible := fresh == cache.Live && s.Irreversible(o.Cache.Candidates)
	if namespace := policies.Namespace(name); irreversible || namespace.Gone || fresh == cache.Live && namespace.Mode != policy.Enforce {
		var err error
		if policies, err = o.Reader.PoliciesIn(ctx, name, fresh); err != nil {
			return nil, err
		}
	}
	if p := policies.Kind(kind); irreversible && p != nil && !p.Gone {
		if err := o.Reader.checkSettings(ctx, p); err != nil {
			return nil, err
		}
	}
	policies = s.Continuing(policies)
	if assume {
		policies = policies.Assuming(kind, name)
	}
	s.Policy, s.Namespace = policies.KindIn(kind, name), policies.Namespace(name)
	if s.Policy == nil {
		if err := o.readUnowned(ctx, s, policies, assume, irreversible); err != nil {
			return nil, err
		}
	}
	s.Mode = policies.Mode(s.Policy, name)
	return policies, nil
}

// Living assembles what plan needs of an owner that is not being deleted.
func (o *Observer) Living(ctx context.Context, owner *object.Meta, fresh cache.Freshness) (plan.Living, error) {
	policies := o.Settings.Policies()
	if fresh == cache.Live {
		var err error
		if policies, err = o.Reader.PoliciesFor(ctx, owner.Namespace); err != nil {
			return plan.Living{}, err
		}
	}
	p := policies.KindIn(owner.Resource.GroupKind(), owner.Namespace)
	l := plan.Living{Owner: owner, Policy: p, Namespace: policies.Namespace(owner.Namespace), Mode: policies.Mode(p, owner.Namespace)}
	l.Unread = l.Mode == policy.Enforce && len(o.Cache.Unread(o.Settings.Reach(p))) > 0
	l.FinalizerUse = o.Cache.FinalizerUse(owner.Resource.GroupKind())
	l.LabelLinked = slices.ContainsFunc(o.Cache.Candidates(owner), func(m *object.Meta) bool { return link.LabelledFor(m, owner.UID) })
	var err error
	if l.Witness.Meta = o.Cache.Witness(owner); l.Witness.Meta != nil || l.LabelLinked {
		l.Witness, err = o.witness(ctx, owner, fresh)
	}
	if err != nil || fresh == cache.Cached || l.Witness.Meta == nil {
		return l, err
	}
	// A witness that looks broken may be the only trace of a deletion that the cache has yet to show.
	live, err := o.Reader.getOwner(ctx, owner)
	if err == nil && (live == nil || live.UID != owner.UID || live.Terminating()) {
		err = ErrBehind
	}
	return l, err
}

func (o *Observer) witness(ctx context.Context, owner *object.Meta, fresh cache.Freshness) (plan.Witness, error) {
	at := link.WitnessAt(owner, o.Settings.Policies())
	if fresh == cache.Cached || at.Namespace == "" {
		return plan.Witness{Meta: o.Cache.Witness(owner), At: at}, nil
	}
	m, err := o.Reader.Get(ctx, cluster.Leases, at.Namespace, at.Name)
	return plan.Witness{Meta: m, At: at}, err
}
