package observe

import (
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"sexton.dev/sexton/api/v1alpha1"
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
	// Previous is the last status, and Recorded says whether a Cleanup exists.
	Previous v1alpha1.CleanupStatus
	Recorded bool
	// AssumeOptIn treats the owner's kind and namespace as enforcing.
	AssumeOptIn bool
	IgnorePause bool
}

// Snapshot assembles what plan needs. Dependents always come from the cache,
// since every write to one is guarded by its resource version.
func (o *Observer) Snapshot(ctx context.Context, q Question, fresh Freshness) (*plan.Snapshot, error) {
	s := &plan.Snapshot{Owner: q.Owner, Previous: q.Previous, Recorded: q.Recorded, IgnorePause: q.IgnorePause}
	if err := o.readOwner(ctx, s, fresh); err != nil {
		return nil, err
	}
	policies, err := o.readStance(ctx, s, q.AssumeOptIn, fresh)
	if err != nil {
		return nil, err
	}
	if s.Stance > policy.Off {
		o.readDependents(ctx, s, policies, fresh)
		s.Operators = map[string]plan.Operator{}
		for _, finalizer := range s.Finalizers() {
			s.Operators[finalizer] = o.Operator(ctx, s.Owner.Meta, s.Policy, finalizer, fresh)
		}
	}
	if fresh == Live && s.Stance == policy.Enforce {
		if s.Claims, err = o.claims(ctx, s.Held()); err != nil {
			s.ClaimsUnread = &plan.Failure{Err: err, Blocker: o.Diagnose(ctx, err, "list", &object.Meta{Resource: cluster.Claims}).Blocker}
		}
	}

	// The owner was read first, so a witness that still references it shows
	// that no orphaning had finished by then.
	s.Witness, _ = o.witness(ctx, s.Owner.Meta, Cached)
	if s.Witness.Meta != nil || slices.ContainsFunc(s.Dependents, func(d plan.Dependent) bool { return !d.Referenced }) {
		// Whoever may not read witnesses knows less, but is not stuck.
		if s.Witness, err = o.witness(ctx, s.Owner.Meta, fresh); err != nil && !apierrors.IsForbidden(err) {
			return nil, err
		}
	}
	return s, nil
}

func (o *Observer) readOwner(ctx context.Context, s *plan.Snapshot, fresh Freshness) error {
	cached := s.Owner
	// Both must be of one moment, for the version to vouch for what was seen.
	if current, seen, found := o.objects.owner(cached.UID); found && current.ResourceVersion == cached.ResourceVersion {
		s.Seen = seen
	} else if cached.Orphaning {
		s.Seen = v1alpha1.PropagationOrphan
	}
	if fresh == Cached {
		s.Namesake = cached.Gone && slices.ContainsFunc(o.objects.named(cached.Resource.GroupKind(), cached.Key().Digest()),
			func(other link.Owner) bool { return !other.Gone })
		return nil
	}
	live, err := o.getOwner(ctx, cached.Meta)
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

func (o *Observer) readStance(ctx context.Context, s *plan.Snapshot, assume bool, fresh Freshness) (*policy.Set, error) {
	policies, kind, name := o.Policies(), s.Owner.Resource.GroupKind(), s.Owner.Namespace
	// A release cannot be undone, so it does not trust cached settings.
	held := func(m *object.Meta) bool { return m.Terminating() && len(policy.OperatorFinalizers(m)) > 0 }
	// Nor does the deletion of an owner that only its namespace's deletion calls for.
	releasing := fresh == Live && (!s.Owner.Terminating() || len(s.Holding()) > 0 || slices.ContainsFunc(o.Candidates(s.Owner.Meta), held))
	if namespace := policies.Namespace(name); releasing || namespace.Gone || fresh == Live && namespace.Stance != policy.Enforce {
		var err error
		if policies, err = o.PoliciesIn(ctx, name, fresh); err != nil {
			return nil, err
		}
	}
	if p := policies.Kind(kind); releasing && !p.Gone {
		if err := o.checkSettings(ctx, p); err != nil {
			return nil, err
		}
	}
	// A namespace that went before this process started took its label along.
	begun := s.Previous.Mode == v1alpha1.ModeEnforce || s.Owner.HasFinalizer(v1alpha1.Finalizer)
	if namespace := policies.Namespace(name); namespace.Gone && namespace.Stance == policy.Off && begun {
		namespace.Stance = policy.Enforce
		policies = policies.WithNamespace(namespace)
	}
	if assume {
		policies = policies.Assuming(kind, name)
	}
	s.Policy, s.Namespace = policies.Kind(kind), policies.Namespace(name)
	s.Stance = policies.Stance(s.Policy, name)
	return policies, nil
}

// getOwner is Get, with keep-if evaluated.
func (o *Observer) getOwner(ctx context.Context, owner *object.Meta) (*object.Meta, error) {
	if p := o.Policies().Kind(owner.Resource.GroupKind()); p.KeepIf != nil {
		whole, err := o.clients.Dynamic.Resource(p.Resource.GVR()).Namespace(owner.Namespace).Get(ctx, owner.Name, metav1.GetOptions{})
		if err == nil {
			return p.TrimWhole(whole), nil
		}
	}
	return o.Get(ctx, owner.Resource, owner.Namespace, owner.Name)
}
