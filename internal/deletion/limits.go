package deletion

import (
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/record"
	"sexton.dev/sexton/internal/store"
)

// This file shares out what all deletions draw on: the rate of releases, each kind's release-limit, and the records.

// releaseRate bounds all releases together. Namespaces that have to wait take turns, however many owners each has.
//
// Its limiter is never told a plan's time. An earlier time would set it back, and what has passed would count twice.
type releaseRate struct {
	clock clock.PassiveClock

	mu      sync.Mutex
	limiter *rate.Limiter
	// line has the namespaces that wait, and asked has when each was last refused.
	line  []string
	asked map[string]time.Time
}

// keepPlace is how long a namespace stays in line without asking. A release that is due asks every second.
const keepPlace = 10 * time.Second

func newReleaseRate(perMinute int, clock clock.PassiveClock) *releaseRate {
	perSecond := float64(perMinute) / 60
	return &releaseRate{
		clock:   clock,
		limiter: rate.NewLimiter(rate.Limit(perSecond), max(1, int(perSecond))),
		asked:   map[string]time.Time{},
	}
}

// allowance is how many releases a namespace may make now. One is kept for each namespace ahead of it in line.
func (r *releaseRate) allowance(namespace string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := r.clock.Now()
	free := int(r.limiter.TokensAt(now))
	ahead := 0
	for ahead < min(free, len(r.line)) && r.line[ahead] != namespace {
		if other := r.line[ahead]; now.Sub(r.asked[other]) > keepPlace {
			r.leaveLine(other)
		} else {
			ahead++
		}
	}
	return free - ahead
}

// take uses some releases up, and ends the namespace's turn. It returns false if another worker was first.
func (r *releaseRate) take(namespace string, releases int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	taken := r.limiter.AllowN(r.clock.Now(), releases)
	if taken {
		r.leaveLine(namespace)
	}
	return taken
}

// giveBack returns releases that did not happen.
func (r *releaseRate) giveBack(releases int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.limiter.AllowN(r.clock.Now(), -releases)
}

// joinLine puts a namespace at the end of the line, or keeps its place.
func (r *releaseRate) joinLine(namespace string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, waits := r.asked[namespace]; !waits {
		r.line = append(r.line, namespace)
	}
	r.asked[namespace] = r.clock.Now()
}

// leaveLine needs the lock.
func (r *releaseRate) leaveLine(namespace string) {
	if i := slices.Index(r.line, namespace); i >= 0 {
		r.line = slices.Delete(r.line, i, i+1)
		delete(r.asked, namespace)
	}
}

// releaseLimits shares out each kind's release-limit among its workers. The records tell
// what earlier leaders released. What this one did, it knows before any watch does.
type releaseLimits struct {
	mu sync.Mutex
	// counted has the releases of earlier leaders and of this one, by CRD.
	counted map[string]Counted
	// own has the owners for which this process knows better than their record, each with for how long.
	own map[types.UID]time.Time
}

// roomAt is when the kind's limit has room for the owner, as far as is known without the records.
func (l *releaseLimits) roomAt(s *Snapshot, now time.Time) time.Time {
	if !s.Limited() {
		return time.Time{}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.counted[s.Policy.Name()].RoomAt(s, now)
}

// reserve counts the releases that a status announces toward the limit. Without room, it says when there will be.
func (l *releaseLimits) reserve(s *Snapshot, status v1alpha1.CleanupStatus, c *store.Cache, now time.Time) time.Time {
	if !s.Limited() {
		return time.Time{}
	}
	if !c.RecordsSynced() {
		return now.Add(s.Policy.ReleaseLimit.Period) // What cannot be counted may have used the limit up.
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.own, func(_ types.UID, until time.Time) bool { return !now.Before(until) })
	crd := s.Policy.Name()
	counted := CountedIn(c.RecordSummaries(), crd, now)
	for uid, release := range l.counted[crd] {
		if _, own := l.own[uid]; own {
			counted[uid] = release
		}
	}
	l.counted[crd] = counted

	roomAt := counted.RoomAt(s, now)
	if roomAt.IsZero() {
		counted[s.Owner.UID] = CountedRelease{Namespace: s.Owner.Namespace, Until: status.CountsUntil.Time}
		l.own[s.Owner.UID] = status.CountsUntil.Time
	}
	return roomAt
}

// correct replaces a reservation by what the status says now that the writes are done.
func (l *releaseLimits) correct(s *Snapshot, status v1alpha1.CleanupStatus) {
	var until time.Time
	if status.CountsUntil != nil {
		until = status.CountsUntil.Time
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counted[s.Policy.Name()][s.Owner.UID] = CountedRelease{Namespace: s.Owner.Namespace, Until: until}
}

// openRecords counts the records of the deletions that have not finished: those
// that the cache shows, and those that this process is about to make or has just made.
type openRecords struct {
	// most is --max-records, or zero if there is no limit.
	most  int
	cache *store.Cache

	mu          sync.Mutex
	countedAt   time.Time
	total       int
	byNamespace map[string]int
	// reserved has the owners whose record is counted, although the cache has yet to show it.
	reserved map[types.UID]reservation
}

type reservation struct {
	namespace string
	at        time.Time
}

// room says which new record an owner may have.
func (o *openRecords) room(owner *object.Meta, now time.Time) record.Room {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.roomLocked(owner, now)
}

// reserve counts the record that a plan makes, unless there is less room than that plan was told. It returns the room.
func (o *openRecords) reserve(s *Snapshot, now time.Time) record.Room {
	o.mu.Lock()
	defer o.mu.Unlock()
	room := o.roomLocked(s.Owner.Meta, now)
	if _, counted := o.reserved[s.Owner.UID]; o.most > 0 && !counted && room <= s.RecordRoom {
		o.reserved[s.Owner.UID] = reservation{s.Owner.Namespace, now}
		o.add(s.Owner.Namespace)
	}
	return room
}

func (o *openRecords) roomLocked(owner *object.Meta, now time.Time) record.Room {
	if _, counted := o.reserved[owner.UID]; o.most == 0 || counted {
		return record.RoomForAll
	}
	if now.Sub(o.countedAt) >= time.Second {
		o.recount(now)
	}
	return record.RoomAmong(o.total, o.byNamespace[owner.Namespace], o.most)
}

func (o *openRecords) recount(now time.Time) {
	o.countedAt = now
	o.total = 0
	o.byNamespace = map[string]int{}
	for _, cleanup := range o.cache.RecordSummaries() {
		delete(o.reserved, cleanup.Spec.Owner.UID)
		if cleanup.Status.Phase != v1alpha1.PhaseFinished {
			o.add(cleanup.Spec.Owner.Namespace)
		}
	}
	// A record that the cache does not show by now was never stored.
	maps.DeleteFunc(o.reserved, func(_ types.UID, r reservation) bool { return now.Sub(r.at) > time.Minute })
	for _, r := range o.reserved {
		o.add(r.namespace)
	}
}

func (o *openRecords) add(namespace string) {
	o.total++
	o.byNamespace[namespace]++
}
