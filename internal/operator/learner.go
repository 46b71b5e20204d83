package operator

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
)

const (
	// LongestBackoff is the most that a Request which keeps coming may be made to wait.
	LongestBackoff = 10 * time.Second
	// gather lets an install or an upgrade make its other objects before the look.
	gather = time.Second
	// relearn is how often everything is looked at, for the changes that no watch shows.
	relearn = time.Hour
	// watchLag is how long a look, which reads live, waits for the watches to show what it has found.
	watchLag = 30 * time.Second
)

// A Request asks for a look at an account, or else for the operators of a kind's owners in a namespace.
// The zero Request asks which of those a change to the settings or to the Memory calls for.
type Request struct {
	Account        config.Account
	CRD, Namespace string
}

// A Learner fills the Memory. Its Note methods make no call to the API server, and one goroutine calls Step.
type Learner struct {
	// finder is the Learner's own, so that no look-up which began before a Request can answer that Request.
	finder        *Finder
	memory        *Memory
	clock         clock.PassiveClock
	queue         func(Request, time.Duration)
	installations *kube.TTLCache[config.Account, installation]
	started       time.Time
	relearned     time.Time
	// missed is when a look first found an operator's pods gone, if no watch has shown that yet.
	missed map[config.Account]time.Time

	mu     sync.Mutex
	owners map[Request]*ownerGroup
	// asked is when each Request that is queued was last made.
	asked map[Request]time.Time
	// awaiting has, by namespace, the Requests whose answer may change with what is installed there.
	awaiting map[string]sets.Set[Request]
	// changed is when a watch last showed a change to an operator's workload.
	changed map[config.Account]time.Time
}

// An ownerGroup is the owners of one kind in one namespace.
type ownerGroup struct {
	clues sets.Set[clue]
	// settings sums up the opt-in and the declared operators, as the group was last looked at.
	settings string
	// operators are those that the last look found installed. Only Step uses the field, so it needs no lock.
	operators []config.Account
}

// NewLearner makes a Learner, which passes its Requests to queue, with a delay. self is Sexton's user name.
func NewLearner(memory *Memory, self string, clock clock.PassiveClock, queue func(Request, time.Duration)) *Learner {
	return &Learner{
		finder:        New(memory.store.Live.Clients, memory, self, clock),
		memory:        memory,
		clock:         clock,
		queue:         queue,
		installations: kube.NewTTLCache[config.Account, installation](clock),
		started:       clock.Now().Truncate(time.Second),
		missed:        map[config.Account]time.Time{},
		owners:        map[Request]*ownerGroup{},
		asked:         map[Request]time.Time{},
		awaiting:      map[string]sets.Set[Request]{},
		changed:       map[config.Account]time.Time{},
	}
}

// ask needs the lock.
func (l *Learner) ask(request Request, delay time.Duration) {
	l.asked[request] = l.clock.Now()
	l.queue(request, delay)
}

// NoteOwner takes in a version of an object, and asks for a look if that is an owner which shows something new.
func (l *Learner) NoteOwner(owner *object.Meta) {
	p := l.finder.policies().Kind(owner.Resource.GroupKind())
	if p == nil || p.Mode == config.Off {
		return
	}
	clues := cluesOf(owner)
	if len(clues) == 0 {
		return
	}
	request := Request{CRD: p.Name(), Namespace: owner.Namespace}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.owners[request] == nil {
		l.owners[request] = &ownerGroup{clues: sets.New[clue]()}
	}
	if known := l.owners[request].clues; !known.HasAll(clues...) {
		known.Insert(clues...)
		l.ask(request, 0)
	}

	// An operator that is back under a new account writes as it did before, so only the time is new.
	for _, finalizer := range config.OperatorFinalizers(owner) {
		for _, k := range l.memory.nearest(dutyFor(owner, finalizer)) {
			if k.HasPods || !k.ran() || k.OtherWriter != "" {
				continue
			}
			written := writes{}
			written.add(owner, finalizer)
			if k.otherWriter(written) != "" {
				l.ask(Request{Account: k.Account}, 0)
				l.ask(request, 0)
			}
		}
	}
}

// wiringKinds seldom change, so any event for one counts. Workloads report their status all the time.
var wiringKinds = []schema.GroupKind{
	{Kind: "Service"},
	{Kind: "ServiceAccount"},
	{Group: rbacv1.GroupName, Kind: "RoleBinding"},
}

// NoteWatched takes in a watch event for any object, and asks for a look at the operators that it may have changed.
func (l *Learner) NoteWatched(m *object.Meta) {
	isWorkload := m.Resource.Group == appsv1.GroupName
	if !isWorkload && !slices.Contains(wiringKinds, m.Resource.GroupKind()) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if isWorkload {
		for _, k := range l.memory.WithPart(m.Key()) {
			l.changed[k.Account] = l.clock.Now()
			l.ask(Request{Account: k.Account}, gather)
		}
	}
	// A new workload's status shows when its first pod is ready.
	if !isWorkload || l.clock.Since(m.Created) < settleTime {
		for request := range l.awaiting[m.Namespace] {
			l.ask(request, gather)
		}
	}
}

// await has a Request made again when something is installed in, or removed from, a namespace.
func (l *Learner) await(request Request, namespace string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.awaiting[namespace] == nil {
		l.awaiting[namespace] = sets.New[Request]()
	}
	l.awaiting[namespace].Insert(request)
}

// Step answers a Request. It needs the settings, and a Memory that has synced.
func (l *Learner) Step(ctx context.Context, request Request) error {
	l.mu.Lock()
	since, found := l.asked[request]
	delete(l.asked, request)
	l.mu.Unlock()
	if !found {
		since = l.clock.Now()
	}
	switch {
	case request.CRD != "":
		return l.identify(ctx, request, since)
	case request == Request{}:
		l.review()
	case l.memory.Get(request.Account) != nil:
		return l.remember(ctx, request.Account, since)
	}
	return nil
}

// review asks for the looks that the settings, the Memory or the time call for.
func (l *Learner) review() {
	policies := l.finder.policies()
	due := l.clock.Since(l.relearned) >= relearn
	if due {
		l.relearned = l.clock.Now()
		l.mu.Lock()
		clear(l.owners)
		clear(l.awaiting)
		maps.DeleteFunc(l.changed, func(_ config.Account, at time.Time) bool { return l.clock.Since(at) > relearn })
		l.mu.Unlock()
		isCustom := func(m *object.Meta) bool { return policies.Kind(m.Resource.GroupKind()) != nil }
		for _, owner := range l.memory.store.Cache.Objects(isCustom) {
			l.NoteOwner(owner)
		}
	}
	l.queue(Request{}, kube.Until(l.clock, l.relearned.Add(relearn)))

	l.mu.Lock()
	defer l.mu.Unlock()
	for request, group := range l.owners {
		if settings := settingsFor(policies, request); settings != group.settings || l.anyGone(group.operators) {
			group.settings = settings
			group.operators = nil
			l.ask(request, 0)
		}
	}
	for _, k := range l.memory.All() {
		if due || len(l.memory.lastingDuties(k)) < len(k.Duties) {
			l.ask(Request{Account: k.Account}, 0)
		}
	}
}

// anyGone reports whether one of some operators has gone, and so may have a successor.
func (l *Learner) anyGone(operators []config.Account) bool {
	return slices.ContainsFunc(operators, func(account config.Account) bool {
		k := l.memory.Get(account)
		return k == nil || k.Gone
	})
}

func settingsFor(policies *config.Set, request Request) string {
	if !optedIn(policies, request.CRD, request.Namespace) {
		return ""
	}
	p := policies.Named(request.CRD)
	return fmt.Sprint(p.UID, p.Operators)
}

// maxAge lets Requests share the look-ups that began after they were made.
func (l *Learner) maxAge(since time.Time) time.Duration {
	return min(l.clock.Since(since), time.Minute)
}

func (l *Learner) installation(ctx context.Context, account config.Account, since time.Time) (installation, error) {
	return l.installations.Get(ctx, account, l.maxAge(since), func(ctx context.Context) (installation, error) {
		return l.finder.readInstallation(ctx, account)
	})
}

// remember looks at an account, and stores what there is of it, with any further duties.
func (l *Learner) remember(ctx context.Context, account config.Account, since time.Time, duties ...Duty) error {
	request := Request{Account: account}
	l.await(request, account.Namespace)
	// A look says nothing of a write that came after it. So the writes are gathered first, and the look is a new one.
	written := l.memory.writesUnder(slices.Concat(l.memory.dutiesOf(account), duties)...)
	in, err := l.installation(ctx, account, l.clock.Now())
	if err != nil {
		return err
	}
	roles, err := l.finder.rolesOf(ctx, account, l.maxAge(since))
	if err != nil {
		return err
	}
	if wait := in.nextLook(l.clock.Now()); wait > 0 {
		l.queue(request, wait)
	}
	l.mu.Lock()
	changed := l.changed[account]
	l.mu.Unlock()

	return l.memory.update(ctx, account, func(k Known) Known {
		for _, duty := range duties {
			k = k.withDuty(duty)
		}
		if wait := l.waitForWatch(&k, in, changed); wait > 0 {
			l.queue(request, wait)
		} else {
			k = k.after(in, roles, written, changed)
		}
		k.Duties = l.memory.lastingDuties(&k)
		return k
	})
}

// waitForWatch is how long to put off a look that may be ahead of the watches. Only a watch shows when an operator
// stopped, and without that time its last writes would count as a successor's for good.
// No watch will show what happened before this process began.
func (l *Learner) waitForWatch(k *Known, in installation, changed time.Time) time.Duration {
	if k.stoppedUnseen(in, changed) && !k.RanUntil.Before(l.started) {
		if l.missed[k.Account].IsZero() {
			l.missed[k.Account] = in.podsRead
		}
		if wait := watchLag - l.clock.Since(l.missed[k.Account]); wait > 0 {
			return wait
		}
	}
	delete(l.missed, k.Account)
	return 0
}
