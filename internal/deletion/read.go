package deletion

import (
	"cmp"
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/builtin"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/store"
)

// Reader builds snapshots, from the caches and, before a write, from live reads. It decides nothing itself.
type Reader struct {
	*store.Store
	Operators *operator.Finder
	Diagnoser *bypass.Diagnoser

	lists      *kube.TTLCache[listing, *liveList]
	served     *kube.TTLCache[string, []metav1.APIResource]
	uncovered  *kube.TTLCache[listing, []*object.Meta]
	referenced *kube.TTLCache[ownerLookup, bool]
}

// NewReader makes a Reader.
func NewReader(objects *store.Store, operators *operator.Finder, diagnoser *bypass.Diagnoser) *Reader {
	clock := objects.Live.Clock
	return &Reader{
		Store:     objects,
		Operators: operators,
		Diagnoser: diagnoser,

		lists:      kube.NewTTLCache[listing, *liveList](clock),
		served:     kube.NewTTLCache[string, []metav1.APIResource](clock),
		uncovered:  kube.NewTTLCache[listing, []*object.Meta](clock),
		referenced: kube.NewTTLCache[ownerLookup, bool](clock),
	}
}

// Query asks about the deletion of one owner.
type Query struct {
	Owner link.Owner
	// Previous is the last status.
	Previous v1alpha1.CleanupStatus
	// AssumeOptIn treats the owner's kind and namespace as enforcing.
	AssumeOptIn bool
	IgnorePause bool
	// Forecast asks for what the dependents' fates rest on, although the operator still goes first.
	Forecast bool
	// Stakes asks for the data that a release would concern. Nothing may be released on a snapshot without it.
	Stakes bool
}

// Snapshot assembles what Decide needs. Dependents always come from the cache,
// since every write to one is guarded by its resource version.
func (r *Reader) Snapshot(ctx context.Context, q Query, fresh kube.Freshness) (*Snapshot, error) {
	s := &Snapshot{Owner: q.Owner, Previous: q.Previous, IgnorePause: q.IgnorePause}
	if err := r.readOwner(ctx, s, fresh); err != nil {
		return nil, err
	}
	policies, err := r.readSettings(ctx, s, q, fresh)
	if err != nil {
		return nil, err
	}
	if !s.Owner.Terminating() {
		return s, nil
	}
	if s.Owner.Gone {
		s.Owner.Meta = link.WithRecordedSources(s.Owner.Meta, s.Previous)
	}
	if s.Mode > config.Off {
		r.readDependents(ctx, s, policies, fresh, q.Forecast || s.decidesDependents())
		r.readOperators(ctx, s, fresh)
	}
	if s.Mode == config.Enforce && q.Stakes {
		r.readStakes(ctx, s, policies)
	}
	if s.Mode == config.Enforce && fresh == kube.Live && len(s.Holding()) > 0 && s.Policy.CollectDependents {
		s.Uncovered = r.readUncovered(ctx, s, policies)
	}

	// The owner was read first, so a witness that still references it shows
	// that no orphaning had finished by then.
	s.Witness, _ = r.Witness(ctx, s.Owner.Meta, kube.Cached)
	labelLinked := slices.ContainsFunc(s.Dependents, func(d Dependent) bool { return !d.Referenced })
	// Before a release, a witness that has only just been made may pause the owner.
	if s.Witness.Meta != nil || labelLinked || q.Stakes {
		s.Witness, err = r.Witness(ctx, s.Owner.Meta, fresh)
		// Whoever may not read witnesses knows less, but is not stuck.
		if err != nil && !apierrors.IsForbidden(err) {
			return nil, err
		}
	}
	return s, nil
}

func (r *Reader) readOperators(ctx context.Context, s *Snapshot, fresh kube.Freshness) {
	s.Operators = map[string]operator.Facts{}
	for _, finalizer := range s.Finalizers() {
		if !s.Policy.LacksFinalizerOwner(finalizer) {
			s.Operators[finalizer] = r.Operators.Find(ctx, s.Owner.Meta, s.Policy, finalizer, fresh)
		}
	}
}

func (r *Reader) readOwner(ctx context.Context, s *Snapshot, fresh kube.Freshness) error {
	cached := s.Owner
	// Both must be of one moment, for the version to vouch for what was seen.
	current, seen, found := r.Cache.Watched(cached.UID)
	if found && current.ResourceVersion == cached.ResourceVersion {
		s.Seen = seen
	} else if cached.Orphaning {
		s.Seen = v1alpha1.PropagationOrphan
	}
	if fresh == kube.Cached {
		s.Namesake = cached.Gone && r.hasCachedNamesake(cached)
		return nil
	}
	live, err := r.Live.GetOwner(ctx, cached.Meta)
	if err != nil {
		return err
	}
	gone := live == nil || live.UID != cached.UID
	if gone != cached.Gone || !gone && live.Terminating() != cached.Terminating() {
		return store.ErrBehind
	}
	if cached.Gone {
		s.Namesake = live != nil
		return nil
	}
	s.Owner.Meta = live
	s.Behind = live.ResourceVersion != cached.ResourceVersion
	if s.Behind && s.Seen == v1alpha1.PropagationCascade {
		s.Seen = ""
	}
	return nil
}

func (r *Reader) hasCachedNamesake(owner link.Owner) bool {
	named := r.Cache.Named(owner.Resource.GroupKind(), owner.Key().Digest())
	return slices.ContainsFunc(named, func(other link.Owner) bool { return !other.Gone })
}

// readSettings reads live the settings that a write must not take from a cache.
func (r *Reader) readSettings(ctx context.Context, s *Snapshot, q Query, fresh kube.Freshness) (*config.Set, error) {
	policies := r.Settings.Policies()
	kind := s.Owner.Resource.GroupKind()
	name := s.Owner.Namespace
	var candidates []*object.Meta
	if fresh == kube.Live {
		candidates = r.Cache.Candidates(s.Owner.Meta)
	}
	irreversible := fresh == kube.Live && s.mayBeIrreversible(policies.Kind(kind), candidates)
	namespace := policies.Namespace(name)
	if irreversible || namespace.Gone || fresh == kube.Live && namespace.Mode != config.Enforce {
		current, err := r.Live.PoliciesIn(ctx, name, fresh)
		if err != nil {
			return nil, err
		}
		policies = current
	}
	// Sexton's own CRD has the mark that pauses everything.
	for _, p := range []*config.Policy{policies.Kind(kind), policies.Named(config.RecordCRD)} {
		if irreversible && p != nil && !p.Gone {
			if err := r.Live.CheckSettings(ctx, p); err != nil {
				return nil, err
			}
		}
	}
	policies = s.continuedSettings(policies)
	if q.AssumeOptIn {
		policies = policies.Assuming(kind, name)
	}
	s.Policy = policies.KindIn(kind, name)
	s.Namespace = policies.Namespace(name)
	if s.Policy == nil {
		if err := r.readBuiltIn(ctx, s, policies, q.AssumeOptIn, irreversible); err != nil {
			return nil, err
		}
	}
	s.Mode = policies.Mode(s.Policy, name)
	s.SharesLimit = s.Limited() && name != "" && policies.OthersEnforce(name)
	if irreversible && q.Stakes {
		return r.readDependentsSettings(ctx, s, candidates, policies)
	}
	return policies, nil
}

// readDependentsSettings reads live the namespaces and the CRDs of the dependents that a release could reach,
// since each of those can forbid it.
func (r *Reader) readDependentsSettings(
	ctx context.Context, s *Snapshot, candidates []*object.Meta, policies *config.Set,
) (*config.Set, error) {
	namespaces := sets.New[string]()
	kinds := sets.New[*config.Policy]()
	for _, m := range candidates {
		if !heldByOperator(m) {
			continue
		}
		if m.Namespace != "" && m.Namespace != s.Owner.Namespace {
			namespaces.Insert(m.Namespace)
		}
		if p := policies.Kind(m.Resource.GroupKind()); p != nil && !p.Gone {
			kinds.Insert(p)
		}
	}
	for p := range kinds {
		if err := r.Live.CheckSettings(ctx, p); err != nil {
			return nil, err
		}
	}
	for name := range namespaces {
		current, err := r.Live.PoliciesIn(ctx, name, kube.Live)
		if err != nil {
			return nil, err
		}
		policies = policies.WithNamespace(current.Namespace(name))
	}
	return policies, nil
}

// readDependents never fails, since that would trap the owner. A look-up that fails keeps its dependent instead.
func (r *Reader) readDependents(
	ctx context.Context, s *Snapshot, policies *config.Set, fresh kube.Freshness, deciding bool,
) {
	if !s.Policy.CollectDependents {
		return
	}
	// Asked first, so that nothing is listed between the two questions and missed by both.
	s.NotSynced = r.Cache.NotSyncedFor(s.Owner.Meta, r.Settings.Reach(s.Policy))
	for _, m := range r.Cache.Candidates(s.Owner.Meta) {
		others, err := r.hintedOwners(ctx, m, s.Owner, policies, fresh && kube.Freshness(deciding))
		d, ours := s.asDependent(m, others, policies)
		if !ours {
			continue
		}
		if err != nil {
			d.OtherOwner = "another owner that its name fits"
			d.LookupFailed = true
		} else if deciding && d.Against == "" {
			d.OtherOwner, d.LookupFailed = r.livingCoOwner(ctx, m, s.Owner, policies, fresh)
		}
		s.Dependents = append(s.Dependents, d)
	}
	if deciding && slices.ContainsFunc(s.Dependents, func(d Dependent) bool { return d.MaybeShared }) {
		found, err := r.hasSiblings(ctx, s, fresh)
		s.Siblings = found || err != nil
	}
}

// hintedOwners looks up the owners that an unlinked object's hints name.
func (r *Reader) hintedOwners(
	ctx context.Context, m *object.Meta, owner link.Owner, policies *config.Set, fresh kube.Freshness,
) (link.Owners, error) {
	wanted := link.OtherOwners(m, owner.UID, policies)
	if fresh == kube.Live && len(wanted.Hints)+len(wanted.StatefulSets) > 1 {
		return r.Live.LiveOwners(ctx, m, wanted, policies)
	}
	return r.Cache.CachedOwners(wanted, policies), nil
}

// livingCoOwner names another owner of a dependent that lives, or may.
func (r *Reader) livingCoOwner(
	ctx context.Context, m *object.Meta, owner link.Owner, policies *config.Set, fresh kube.Freshness,
) (name string, failed bool) {
	if uid, linked := link.OtherLink(m, owner.UID); linked {
		if other, found := r.Cache.Owner(uid); found {
			return other.String(), false
		}
		return "the owner with UID " + string(uid), false
	}
	for _, ref := range m.References {
		if ref.UID == owner.UID {
			continue
		}
		if lives, err := r.lives(ctx, m, ref, policies, fresh); lives || err != nil {
			return ref.Kind + " " + ref.Name, err != nil
		}
	}
	return "", false
}

type ownerLookup struct {
	uid             types.UID
	kind            schema.GroupKind
	namespace, name string
}

// lives reports whether a referenced owner exists. One that cannot be addressed is taken to.
func (r *Reader) lives(
	ctx context.Context, m *object.Meta, ref metav1.OwnerReference, policies *config.Set, fresh kube.Freshness,
) (bool, error) {
	if other, _, found := r.Cache.Watched(ref.UID); found {
		return !other.Gone || other.Orphaning, nil
	}
	resource := resourceOf(ref, policies)
	if resource == nil || resource.Namespaced && m.Namespace == "" {
		return true, nil
	}
	// An owner that has gone never comes back, so only the answer that it lives can be out of date.
	const maxAge = 5 * time.Second
	lookup := ownerLookup{ref.UID, link.KindOf(ref), m.Namespace, ref.Name}
	return r.referenced.Get(ctx, lookup, fresh.MaxAge(maxAge), func(ctx context.Context) (bool, error) {
		other, err := r.Live.Get(ctx, resource, m.Namespace, ref.Name)
		return other != nil && other.UID == ref.UID, err
	})
}

// resourceOf finds the resource of a referenced owner in the catalog, or returns nil.
func resourceOf(ref metav1.OwnerReference, policies *config.Set) *object.Resource {
	kind := link.KindOf(ref)
	for _, entry := range policies.Catalog() {
		if entry.Resource.GroupKind() == kind {
			return entry.Resource
		}
	}
	return nil
}

// hasSiblings reports whether the kind has another owner that its operator still works for.
func (r *Reader) hasSiblings(ctx context.Context, s *Snapshot, fresh kube.Freshness) (found bool, err error) {
	kind := s.Owner.Resource.GroupKind()
	r.Cache.OfKind(kind, func(m *object.Meta) bool {
		found = s.isSibling(m)
		return !found
	})
	if found || fresh == kube.Cached || r.Settings.Policies().Gone(kind) {
		return found, nil
	}
	err = r.Live.Each(ctx, s.Owner.Resource, "", metav1.ListOptions{}, func(m *object.Meta) error {
		found = s.isSibling(m)
		if found {
			return kube.ErrEnough
		}
		return nil
	})
	return found, err
}

// readBuiltIn derives the settings of an object that is no custom resource. With
// live, it makes sure that no kind that names one of the object's finalizers has just changed its settings.
func (r *Reader) readBuiltIn(ctx context.Context, s *Snapshot, policies *config.Set, assume, live bool) error {
	finalizers := config.OperatorFinalizers(s.Owner.Meta)
	for _, entry := range s.Previous.Finalizers {
		finalizers = append(finalizers, entry.Name)
	}
	var owners []*object.Meta
	owners, s.OwnersUnread = builtin.Ancestors(ctx, r.Store, s.Owner.Meta, policies, kube.Freshness(live))
	s.Policy = policies.BuiltInPolicy(s.Owner.Meta, slices.Compact(slices.Sorted(slices.Values(finalizers))), owners)
	for _, owner := range owners {
		if !owner.Terminating() || policies.Kind(owner.Resource.GroupKind()) == nil {
			continue
		}
		witness, err := r.Witness(ctx, owner, kube.Freshness(live))
		s.OwnersUnread = cmp.Or(s.OwnersUnread, err)
		if witness.PausesOwner() {
			s.Policy.HoldReason = config.PausedOwnerReason(owner)
		}
	}
	if assume && len(s.Policy.Errors) == 0 {
		s.Policy.Mode = config.Enforce
	}
	for _, p := range s.Policy.FinalizerOwners {
		if live && p.Definition != nil && !p.Gone {
			if err := r.Live.CheckSettings(ctx, p); err != nil {
				return err
			}
		}
	}
	return nil
}
