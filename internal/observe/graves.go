package observe

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
)

const (
	// GraveLifetime is how long an owner that went is remembered, for dependents that a lagging watch brings late.
	GraveLifetime = 5 * time.Minute
	// An operator that creates a child this soon after its owner went has not noticed yet.
	freshGrave = 30 * time.Second
)

type grave struct {
	owner *object.Meta
	seen  v1alpha1.Propagation
	dug   time.Time
	// settings are those that held when the owner went.
	settings *policy.Set
}

func (g *grave) asOwner() link.Owner {
	owner := asOwner(g.owner, g.seen)
	owner.Gone, owner.Went, owner.Settings = true, g.dug, g.settings
	return owner
}

// The graveyard remembers the owners that were seen being deleted.
type graveyard struct {
	byUID  map[types.UID]*grave
	byKey  map[object.Digest]*grave
	oldest []*grave
}

func newGraveyard() graveyard {
	return graveyard{byUID: map[types.UID]*grave{}, byKey: map[object.Digest]*grave{}}
}

func (y *graveyard) add(last *object.Meta, seen v1alpha1.Propagation, settings *policy.Set) {
	y.prune()
	g := &grave{owner: deletedBy(last, time.Now()), seen: seen, dug: time.Now(), settings: settings}
	y.byUID[last.UID], y.byKey[last.Key().Digest()], y.oldest = g, g, append(y.oldest, g)
}

func (y *graveyard) prune() {
	for len(y.oldest) > 0 && time.Since(y.oldest[0].dug) > GraveLifetime {
		g := y.oldest[0]
		y.oldest[0], y.oldest = nil, y.oldest[1:]
		if y.byUID[g.owner.UID] == g {
			delete(y.byUID, g.owner.UID)
		}
		if key := g.owner.Key().Digest(); y.byKey[key] == g {
			delete(y.byKey, key)
		}
	}
}

func (y *graveyard) withUID(uid types.UID) (*grave, bool) {
	g, found := y.byUID[uid]
	return g, found && time.Since(g.dug) <= GraveLifetime
}

func (y *graveyard) fresh(key object.Digest) (*grave, bool) {
	g, found := y.byKey[key]
	return g, found && time.Since(g.dug) <= freshGrave
}

// deletedBy is m with a deletion time, which an object that went in one step never had.
func deletedBy(m *object.Meta, at time.Time) *object.Meta {
	if m.Terminating() {
		return m
	}
	deleted := *m
	deleted.Deleted = at
	return &deleted
}
