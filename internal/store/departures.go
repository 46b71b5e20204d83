package store

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

const (
	// RememberedFor is how long an owner that went is still known, for dependents that a lagging watch brings late.
	RememberedFor = 5 * time.Minute
	// An operator that creates a child this soon after its owner went has not noticed yet.
	justWent = 30 * time.Second
)

// A departure is an owner that was seen going, with the propagation that was seen.
type departure struct {
	link.Owner
	seen v1alpha1.Propagation
}

// departures remembers the recent ones.
type departures struct {
	clock  clock.PassiveClock
	byUID  map[types.UID]*departure
	byKey  map[object.Digest]*departure
	oldest []*departure
}

func (r *departures) add(last *object.Meta, seen v1alpha1.Propagation, settings *config.Set) {
	r.prune()
	now := r.clock.Now()
	d := &departure{Owner: asOwner(last, seen).AsGone(now), seen: seen}
	d.Went, d.Settings = now, settings
	r.byUID[last.UID], r.byKey[last.Key().Digest()], r.oldest = d, d, append(r.oldest, d)
}

func (r *departures) prune() {
	for len(r.oldest) > 0 && r.clock.Since(r.oldest[0].Went) > RememberedFor {
		d := r.oldest[0]
		r.oldest[0], r.oldest = nil, r.oldest[1:]
		if r.byUID[d.UID] == d {
			delete(r.byUID, d.UID)
		}
		if key := d.Key().Digest(); r.byKey[key] == d {
			delete(r.byKey, key)
		}
	}
}

func (r *departures) withUID(uid types.UID) (*departure, bool) {
	d, found := r.byUID[uid]
	return d, found && r.clock.Since(d.Went) <= RememberedFor
}

func (r *departures) justNow(key object.Digest) (*departure, bool) {
	d, found := r.byKey[key]
	return d, found && r.clock.Since(d.Went) <= justWent
}
