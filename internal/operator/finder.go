// Package operator finds the facts about whoever should remove a finalizer: its
// accounts, their rights and workloads, and its progress. health.go judges the facts, and does no I/O.
// A Learner stores the operators that it finds in a Memory, so that they are known after an uninstall too.
package operator

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// Finder looks up operators. Its look-ups are shared, so their number does not grow with the owners that wait.
type Finder struct {
	*Progress
	clients  *kube.Clients
	policies func() *config.Set
	memory   *Memory
	// self is Sexton's user name, which is never a candidate.
	self  string
	clock clock.PassiveClock

	accounts  *kube.TTLCache[config.Account, presence]
	workloads *kube.TTLCache[string, map[string][]string]
	rights    *kube.TTLCache[right, bool]
	peers     *kube.TTLCache[finalizerOfKind, peers]
	bindings  *kube.TTLCache[string, bindings]
	writes    *kube.TTLCache[Duty, writes]
}

type finalizerOfKind struct {
	kind      schema.GroupKind
	finalizer string
}

// New makes a Finder.
func New(clients *kube.Clients, memory *Memory, self string, clock clock.PassiveClock) *Finder {
	return &Finder{
		Progress: newProgress(clock),
		clients:  clients,
		policies: memory.store.Policies,
		memory:   memory,
		self:     self,
		clock:    clock,

		accounts:  kube.NewTTLCache[config.Account, presence](clock),
		workloads: kube.NewTTLCache[string, map[string][]string](clock),
		rights:    kube.NewTTLCache[right, bool](clock),
		peers:     kube.NewTTLCache[finalizerOfKind, peers](clock),
		bindings:  kube.NewTTLCache[string, bindings](clock),
		writes:    kube.NewTTLCache[Duty, writes](clock),
	}
}

// Find looks up whoever should remove one of an owner's finalizers.
// Failures are part of the answer, where they lead to Unknown.
func (f *Finder) Find(
	ctx context.Context, owner *object.Meta, p *config.Policy, finalizer string, fresh kube.Freshness,
) Facts {
	facts := f.of(owner, finalizer)
	maxAge := MaxAge(p)
	// consider adds a candidate, and reports whether no further one could change the verdict.
	consider := func(c Candidate) bool {
		known := slices.ContainsFunc(facts.Candidates, func(other Candidate) bool { return other.Account == c.Account })
		if !known && c.Account.Username() != f.self {
			facts.Candidates = append(facts.Candidates, f.Inspect(ctx, c, owner, fresh, maxAge))
		}
		return facts.Judge(f.clock.Now()).Steady()
	}

	named := namedCandidates(owner, p, finalizer)
	duty := dutyFor(owner, finalizer)
	recall := !slices.ContainsFunc(named, isNamed)
	var recalled []*Known
	if recall {
		recalled = slices.DeleteFunc(f.memory.nearest(duty), func(k *Known) bool { return !k.ran() })
	}
	for _, k := range recalled {
		named = slices.Insert(named, 0, Candidate{Account: k.Account, Named: true, InCluster: true})
	}
	if slices.ContainsFunc(named, consider) {
		return facts
	}

	// These can only delay a release, which looks at them live, so in between they may be older.
	peers := f.findPeers(ctx, finalizerOfKind{owner.Resource.GroupKind(), finalizer}, fresh.MaxAge(maxAge))
	bound, err := f.bindingsIn(ctx, owner.Namespace, fresh.MaxAge(3*maxAge))
	if err != nil {
		facts.Failure = err.Error()
	}
	others := slices.Concat(peers.near(owner.Namespace, bound), bound.granted(owner.Resource))
	for _, k := range f.memory.covering(duty) {
		others = append(others, k.Account)
	}
	if slices.ContainsFunc(others, func(account config.Account) bool { return consider(Candidate{Account: account}) }) {
		return facts
	}

	if synced, err := f.memory.known.State(); recall && !synced && err != nil {
		facts.Failure = "the operators that Sexton remembers could not be read: " + err.Error()
	}
	for _, k := range recalled {
		written := f.writesUnder(ctx, k, duty, fresh.MaxAge(maxAge))
		current := k.upTo(f.clock.Now(), facts.Candidates)
		doubt := current.doubt(owner, finalizer, written, peers.all.Has(k.Account), facts.Candidates)
		facts.Doubt = cmp.Or(facts.Doubt, doubt)
	}
	return facts
}

// writesUnder gathers the writes to all the owners that share an operator's duty.
func (f *Finder) writesUnder(ctx context.Context, k *Known, duty Duty, maxAge time.Duration) writes {
	if !slices.Contains(k.Duties, duty) {
		duty = duty.everywhere()
	}
	written, _ := f.writes.Get(ctx, duty, maxAge, func(context.Context) (writes, error) {
		return f.memory.writesUnder(duty), nil
	})
	return written
}

// namedCandidates lists the accounts that the settings declare, and then those that were seen adding the finalizer.
func namedCandidates(owner *object.Meta, p *config.Policy, finalizer string) []Candidate {
	var candidates []Candidate
	for _, account := range p.OperatorsOf(finalizer) {
		candidates = append(candidates, Candidate{Account: account, Named: true, InCluster: true})
	}
	return append(candidates, addersOf(owner, finalizer)...)
}

// addersOf lists the accounts that were seen adding a finalizer to an owner.
func addersOf(owner *object.Meta, finalizer string) []Candidate {
	var candidates []Candidate
	for _, source := range link.FinalizerSources(owner) {
		account, err := config.ParseAccount(source.Account)
		if err == nil && source.Finalizer == finalizer {
			named := !source.ByPipeline(owner)
			candidates = append(candidates, Candidate{Account: account, Named: named, InCluster: source.InPod})
		}
	}
	return candidates
}

// Inspect fills in a candidate's rights and presence.
func (f *Finder) Inspect(
	ctx context.Context, c Candidate, owner *object.Meta, fresh kube.Freshness, maxAge time.Duration,
) Candidate {
	maxAge = fresh.MaxAge(maxAge)
	var err error
	c.MayUpdate, err = f.mayUpdate(ctx, c.Account, owner, fresh, maxAge)
	if err == nil && (c.Named || c.MayUpdate) {
		var found presence
		found, err = f.accounts.Get(ctx, c.Account, maxAge, func(ctx context.Context) (presence, error) {
			return f.presence(ctx, c.Account, maxAge)
		})
		c.Exists = found.exists
		c.Pods = found.pods
		c.Workloads = found.workloads
	}
	if err != nil {
		c.Failure = err.Error()
	}
	c.NamespaceTerminating = !f.policies().Namespace(c.Account.Namespace).Deleted.IsZero()
	return c
}

// peers are the accounts that added a finalizer to the owners of a kind.
type peers struct {
	all         sets.Set[config.Account]
	byNamespace map[string][]config.Account
}

// near lists the peers that can bear on an owner in a namespace, so that no other tenant's are looked up.
func (p peers) near(namespace string, bound bindingsInScope) []config.Account {
	accounts := slices.Clone(p.byNamespace[namespace])
	for account := range p.all {
		if bound.has(account) {
			accounts = append(accounts, account)
		}
	}
	return sortedAccounts(accounts)
}

func (f *Finder) findPeers(ctx context.Context, key finalizerOfKind, maxAge time.Duration) peers {
	found, _ := f.peers.Get(ctx, key, maxAge, func(context.Context) (peers, error) {
		found := peers{sets.New[config.Account](), map[string][]config.Account{}}
		type note struct{ namespace, text string }
		read := sets.New[note]()
		f.memory.store.Cache.OfKind(key.kind, func(m *object.Meta) bool {
			// Most owners in a namespace carry the very same annotation.
			if n := (note{m.Namespace, m.Annotations[v1alpha1.AddedByKey]}); !read.Has(n) {
				read.Insert(n)
				for _, c := range addersOf(m, key.finalizer) {
					found.all.Insert(c.Account)
					found.byNamespace[m.Namespace] = append(found.byNamespace[m.Namespace], c.Account)
				}
			}
			return true
		})
		return found, nil
	})
	return found
}

func sortedAccounts(accounts []config.Account) []config.Account {
	slices.SortFunc(accounts, func(a, b config.Account) int { return strings.Compare(a.String(), b.String()) })
	return slices.Compact(accounts)
}
