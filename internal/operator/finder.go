// Package operator finds the facts about whoever should remove a finalizer: its
// accounts, their rights and workloads, and its progress. health.go judges the facts, and does no I/O.
package operator

import (
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/store"
)

// Finder looks up operators. Its look-ups are shared, so their number does not grow with the owners that wait.
type Finder struct {
	*Progress
	clients  *kube.Clients
	policies func() *config.Set
	objects  *store.Tables
	// self is Sexton's user name, which is never a candidate.
	self  string
	clock clock.PassiveClock

	accounts  *kube.TTLCache[config.Account, presence]
	workloads *kube.TTLCache[string, map[string][]string]
	rights    *kube.TTLCache[right, bool]
	peers     *kube.TTLCache[finalizerOfKind, []config.Account]
	grants    *kube.TTLCache[string, []grant]
}

type finalizerOfKind struct {
	kind      schema.GroupKind
	finalizer string
}

// New makes a Finder.
func New(
	clients *kube.Clients, policies func() *config.Set, objects *store.Tables, self string, clock clock.PassiveClock,
) *Finder {
	return &Finder{
		Progress: newProgress(clock),
		clients:  clients,
		policies: policies,
		objects:  objects,
		self:     self,
		clock:    clock,

		accounts:  kube.NewTTLCache[config.Account, presence](clock),
		workloads: kube.NewTTLCache[string, map[string][]string](clock),
		rights:    kube.NewTTLCache[right, bool](clock),
		peers:     kube.NewTTLCache[finalizerOfKind, []config.Account](clock),
		grants:    kube.NewTTLCache[string, []grant](clock),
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
		if !known && (c.Named || c.Account.Username() != f.self) {
			facts.Candidates = append(facts.Candidates, f.Inspect(ctx, c, owner, fresh, maxAge))
		}
		return facts.Judge(f.clock.Now()).Steady()
	}

	if slices.ContainsFunc(namedCandidates(owner, p, finalizer), consider) {
		return facts
	}

	// These can only delay a release, which looks at them live, so in between they may be older.
	peers := f.findPeers(ctx, finalizerOfKind{owner.Resource.GroupKind(), finalizer}, fresh.MaxAge(maxAge))
	granted, err := f.Granted(ctx, owner, fresh.MaxAge(3*maxAge))
	if err != nil {
		facts.Failure = err.Error()
	}
	for _, account := range slices.Concat(peers, granted) {
		if consider(Candidate{Account: account}) {
			break
		}
	}
	return facts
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
			named := !link.AddedByPipeline(owner, finalizer)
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

// findPeers lists the accounts that added a finalizer to any owner of a kind.
func (f *Finder) findPeers(ctx context.Context, key finalizerOfKind, maxAge time.Duration) []config.Account {
	accounts, _ := f.peers.Get(ctx, key, maxAge, func(context.Context) ([]config.Account, error) {
		var accounts []config.Account
		read := map[string]bool{}
		f.objects.OfKind(key.kind, func(m *object.Meta) bool {
			// Most owners of a kind carry the very same annotation.
			if text := m.Annotations[v1alpha1.AddedByKey]; !read[text] {
				read[text] = true
				for _, c := range addersOf(m, key.finalizer) {
					accounts = append(accounts, c.Account)
				}
			}
			return true
		})
		return sortedAccounts(accounts), nil
	})
	return accounts
}

func sortedAccounts(accounts []config.Account) []config.Account {
	slices.SortFunc(accounts, func(a, b config.Account) int { return strings.Compare(a.String(), b.String()) })
	return slices.Compact(accounts)
}
