package explain

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/report"
)

// A scenario settles, a bit each, the things that nobody knows before a deletion.
type scenario uint8

const (
	// holdsLast: the finalizers that Sexton does not release stay on.
	holdsLast scenario = 1 << iota
	// collectorFirst: Kubernetes' garbage collector wins every race, with Sexton and among its own workers.
	collectorFirst
	// releasesNeeded: the operators do not finish, so Sexton releases their finalizers.
	releasesNeeded
	// sextonSpares: settings that the user cannot read make Sexton spare all that it can.
	sextonSpares

	scenarios = sextonSpares << 1
)

// An ending is how the deletion of one object begins.
type ending struct {
	why string
	// order is greater than that of the deletion which leads to this one.
	order int
	// foreground is true if the object waits for its dependents, and gone once nothing holds it.
	foreground, gone bool
}

// A course is a deletion played through in one scenario. What Sexton does
// comes from the forecasts. The rest is a model of the garbage collector.
type course struct {
	*lineage
	scenario scenario
	// going is in the order in which the deletions begin.
	going    []*object.Meta
	endings  map[types.UID]*ending
	detached map[types.UID]bool
}

func (l *lineage) play(s scenario) *course {
	c := &course{lineage: l, scenario: s, endings: map[types.UID]*ending{}, detached: map[types.UID]bool{}}
	for _, m := range l.Members {
		foreground := m.UID == l.Subject.UID && l.Cascade == metav1.DeletePropagationForeground || m.HasFinalizer(metav1.FinalizerDeleteDependents)
		c.begin(m, ending{why: "deleted with the " + l.Subject.Resource.Kind, order: l.turn(m), foreground: foreground})
	}
	for moved := true; moved; {
		for i := 0; i < len(c.going); i++ { //nolint:intrange // The list grows.
			c.collect(c.going[i])
			c.sweep(c.going[i])
		}
		moved = false
		for _, m := range c.going {
			if e := c.endings[m.UID]; !e.gone && !c.held(m) && len(c.blocking(m)) == 0 {
				e.gone, moved = true, true
			}
		}
	}
	return c
}

func (c *course) in(s scenario) bool { return c.scenario&s != 0 }

func (c *course) begin(m *object.Meta, e ending) {
	c.going, c.endings[m.UID] = append(c.going, m), &e
	if o := c.Forecasts[m.UID]; o != nil && c.in(releasesNeeded) {
		for _, stake := range o.Kept {
			c.detached[stake.UID] = c.detached[stake.UID] || stake.Endangered()
		}
	}
}

func (c *course) held(m *object.Meta) bool {
	return c.in(holdsLast) && slices.ContainsFunc(config.OperatorFinalizers(m), func(name string) bool { return c.lasts(m, name) })
}

// collect is the garbage collector: it deletes an object once each owner has gone, or waits for it.
func (c *course) collect(owner *object.Meta) {
	e := c.endings[owner.UID]
	if c.orphans(owner) {
		return
	}
	for _, m := range c.Referrers[owner.UID] {
		ref, referenced := m.ReferenceTo(owner.UID)
		if !referenced || c.endings[m.UID] != nil || !c.followable(ref, m, owner) || c.withdrawn(m, owner) {
			continue
		}
		if c.Forecasts[owner.UID] != nil && c.held(owner) && link.OnlySextonsReferences(m) {
			continue // Sexton's webhook refuses the collector until the operator has finished.
		}
		awaited := c.awaits(ref)
		if c.detached[m.UID] && !awaited || slices.ContainsFunc(m.References, c.solid) {
			continue
		}
		why := "the garbage collector follows its reference"
		if _, marked := config.KeepMark(m); marked {
			why += ", whatever its keep mark says"
		}
		// Sexton deletes in the background, and may come first.
		foreground := awaited && (c.in(collectorFirst) || c.Forecasts[owner.UID] == nil)
		c.begin(m, ending{why: why, order: e.order + 1, foreground: foreground})
	}
}

// solid reports whether a reference still keeps its object.
func (c *course) solid(ref metav1.OwnerReference) bool {
	e := c.endings[ref.UID]
	return e == nil || !e.gone && !c.awaits(ref)
}

// awaits reports whether the collector follows a reference before its owner has gone. Unless
// the reference blocks, another of its workers may have ended the foreground deletion by then.
func (c *course) awaits(ref metav1.OwnerReference) bool {
	e := c.endings[ref.UID]
	return e != nil && e.foreground && (blocks(ref) || c.in(collectorFirst))
}

func blocks(ref metav1.OwnerReference) bool {
	return ref.BlockOwnerDeletion != nil && *ref.BlockOwnerDeletion
}

// blocking lists the objects for which a foreground deletion still waits.
func (c *course) blocking(owner *object.Meta) (objects []*object.Meta) {
	if !c.endings[owner.UID].foreground {
		return nil
	}
	for _, m := range c.Referrers[owner.UID] {
		ref, referenced := m.ReferenceTo(owner.UID)
		// The collector takes the reference off an object that has another owner just then.
		if !referenced || !blocks(ref) || len(m.References) > 1 && c.in(collectorFirst) {
			continue
		}
		if e := c.endings[m.UID]; e != nil && !e.gone || e == nil && !c.followable(ref, m, owner) {
			objects = append(objects, m)
		}
	}
	return objects
}

// orphans reports whether an owner's dependents lose their references. A finalizer
// that was set in advance counts only if whoever deletes the owner names no policy.
func (c *course) orphans(owner *object.Meta) bool {
	return owner.UID == c.Subject.UID && c.Cascade == metav1.DeletePropagationOrphan ||
		owner.HasFinalizer(metav1.FinalizerOrphanDependents) && (owner.Terminating() || c.in(collectorFirst))
}

// withdrawn reports whether Sexton takes its own reference off an object before the collector follows it.
func (c *course) withdrawn(m, owner *object.Meta) bool {
	d := c.prospects[pair{owner.UID, m.UID}]
	if !d.Linked {
		return false
	}
	unheld := c.endings[owner.UID].foreground || !owner.HasFinalizer(v1alpha1.Finalizer)
	stays := !d.Goes() && (d.Reason != v1alpha1.ReasonOtherOwner || link.HasLabelLink(m))
	return c.in(sextonSpares) || stays && (!unheld || !c.in(collectorFirst))
}

// sweep is Sexton: it deletes an owner's dependents once no operator's finalizer holds that.
func (c *course) sweep(owner *object.Meta) {
	o := c.Forecasts[owner.UID]
	if o == nil || c.held(owner) || c.in(sextonSpares) {
		return
	}
	for _, d := range o.Dependents {
		if c.endings[d.UID] == nil && !c.detached[d.UID] && c.lastOwner(d, owner) {
			c.begin(d.Meta, ending{why: evidenceWords[d.Evidence], order: c.endings[owner.UID].order + 1})
		}
	}
}

// lastOwner reports whether a dependent goes with an owner, given what becomes of its others.
func (c *course) lastOwner(d deletion.Prospect, owner *object.Meta) bool {
	others := slices.DeleteFunc(link.OwnersOf(d.Meta), func(uid types.UID) bool { return uid == owner.UID })
	if !d.Goes() && (d.Reason != v1alpha1.ReasonOtherOwner || len(others) == 0) {
		return false
	}
	return !slices.ContainsFunc(others, func(uid types.UID) bool {
		e := c.endings[uid]
		return e == nil && !d.Goes() || e != nil && !e.gone
	})
}

func (c *course) finding(m *object.Meta) report.Finding {
	e := c.endings[m.UID]
	f := about(m, report.Dependent, e.why)
	if c.members[m.UID] {
		f.Reason = report.Content
	}
	f.Order = e.order
	return f
}
