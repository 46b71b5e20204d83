package preview

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/report"
)

// A scenario settles the things that nobody knows before a deletion, with a bit for each.
type scenario uint8

const (
	// finalizersStay: the finalizers that Sexton does not release stay on.
	finalizersStay scenario = 1 << iota
	// collectorFirst: Kubernetes' garbage collector wins every race, with Sexton and among its own workers.
	collectorFirst
	// releasesNeeded: the operators do not finish, so Sexton releases their finalizers.
	releasesNeeded
	// sextonKeepsAll: settings that the user cannot read make Sexton keep all that it can.
	sextonKeepsAll

	// scenarios is how many there are.
	scenarios = sextonKeepsAll << 1
)

func (sc scenario) has(unknown scenario) bool { return sc&unknown != 0 }

// An objectDeletion is the deletion of one object in a run.
type objectDeletion struct {
	why string
	// order is greater than that of the deletion which leads to this one.
	order int
	// foreground is true if the object waits for its dependents.
	foreground bool
	// gone is true once nothing holds the object.
	gone bool
}

// A run is a deletion played through in one scenario. What Sexton does comes from the forecasts. The rest is a
// model of the garbage collector.
type run struct {
	*simulation
	scenario scenario
	// deleted is in the order in which the deletions begin.
	deleted   []*object.Meta
	deletions map[types.UID]*objectDeletion
	// detached has the data that a release takes from its owner.
	detached map[types.UID]bool
}

func (s *simulation) run(sc scenario) *run {
	r := &run{simulation: s, scenario: sc, deletions: map[types.UID]*objectDeletion{}, detached: map[types.UID]bool{}}
	for _, m := range s.Members {
		askedForeground := m.UID == s.Subject.UID && s.cascade == metav1.DeletePropagationForeground
		r.begin(m, objectDeletion{
			why:        "deleted with the " + s.Subject.Resource.Kind,
			order:      s.orderOf(m),
			foreground: askedForeground || m.HasFinalizer(metav1.FinalizerDeleteDependents),
		})
	}
	for {
		for i := 0; i < len(r.deleted); i++ { //nolint:intrange // The list grows.
			r.runGarbageCollector(r.deleted[i])
			r.runSexton(r.deleted[i])
		}
		if !r.removeUnheld() {
			return r
		}
	}
}

func (r *run) deletes(uid types.UID) bool { return r.deletions[uid] != nil }

func (r *run) begin(m *object.Meta, d objectDeletion) {
	r.deleted = append(r.deleted, m)
	r.deletions[m.UID] = &d
	if forecast := r.Forecasts[m.UID]; forecast != nil && r.scenario.has(releasesNeeded) {
		for _, data := range forecast.Kept {
			if data.Endangered() {
				r.detached[data.UID] = true
			}
		}
	}
}

// removeUnheld lets each deleted object go that nothing holds, and reports whether any went.
func (r *run) removeUnheld() (removed bool) {
	for _, m := range r.deleted {
		if d := r.deletions[m.UID]; !d.gone && !r.held(m) && len(r.blocking(m)) == 0 {
			d.gone = true
			removed = true
		}
	}
	return removed
}

// held reports whether an operator's finalizer stays on an object.
func (r *run) held(m *object.Meta) bool {
	stays := func(name string) bool { return r.neverReleased(m, name) }
	return r.scenario.has(finalizersStay) && slices.ContainsFunc(config.OperatorFinalizers(m), stays)
}

// runGarbageCollector deletes each dependent of an owner once all of its owners have gone, or wait for it.
func (r *run) runGarbageCollector(owner *object.Meta) {
	if r.orphans(owner) {
		return
	}
	sextonActs := r.Forecasts[owner.UID] != nil
	for _, m := range r.referrers[owner.UID] {
		ref, referenced := m.ReferenceTo(owner.UID)
		if !referenced || r.deletes(m.UID) || !r.followable(ref, m, owner) || r.unlinkedFirst(m, owner) {
			continue
		}
		if sextonActs && r.held(owner) && link.OnlySextonsReferences(m) {
			continue // Sexton's webhook refuses the collector until the operator has finished.
		}
		if r.mayOutliveCRD(m, owner) && !r.scenario.has(collectorFirst) {
			continue
		}
		awaited := r.ownerAwaits(ref)
		if r.detached[m.UID] && !awaited || slices.ContainsFunc(m.References, r.solid) {
			continue
		}
		why := "the garbage collector follows its reference"
		if _, marked := config.KeepMark(m); marked {
			why += ", whatever its keep mark says"
		}
		// Sexton deletes in the background, and may come first.
		foreground := awaited && (r.scenario.has(collectorFirst) || !sextonActs)
		r.begin(m, objectDeletion{why: why, order: r.deletions[owner.UID].order + 1, foreground: foreground})
	}
}

// solid reports whether a reference still keeps its object.
func (r *run) solid(ref metav1.OwnerReference) bool {
	d := r.deletions[ref.UID]
	return d == nil || !d.gone && !r.ownerAwaits(ref)
}

// ownerAwaits reports whether the collector follows a reference before the owner has gone. Unless the reference
// blocks, another of the collector's workers may have ended the foreground deletion by then.
func (r *run) ownerAwaits(ref metav1.OwnerReference) bool {
	d := r.deletions[ref.UID]
	return d != nil && d.foreground && (cli.BlocksOwner(ref) || r.scenario.has(collectorFirst))
}

// blocking lists the objects for which a foreground deletion still waits.
func (r *run) blocking(owner *object.Meta) (objects []*object.Meta) {
	if !r.deletions[owner.UID].foreground {
		return nil
	}
	for _, m := range r.referrers[owner.UID] {
		ref, referenced := m.ReferenceTo(owner.UID)
		// The collector takes the reference off an object that has another owner just then.
		losesReference := len(m.References) > 1 && r.scenario.has(collectorFirst)
		if !referenced || !cli.BlocksOwner(ref) || losesReference {
			continue
		}
		d := r.deletions[m.UID]
		terminating := d != nil && !d.gone
		outOfReach := d == nil && !r.followable(ref, m, owner)
		if terminating || outOfReach {
			objects = append(objects, m)
		}
	}
	return objects
}

// orphans reports whether an owner's dependents lose their references. A finalizer that was set in advance counts
// only if whoever deletes the owner names no policy.
func (r *run) orphans(owner *object.Meta) bool {
	if owner.UID == r.Subject.UID && r.cascade == metav1.DeletePropagationOrphan {
		return true
	}
	return owner.HasFinalizer(metav1.FinalizerOrphanDependents) &&
		(owner.Terminating() || r.scenario.has(collectorFirst))
}

// unlinkedFirst reports whether Sexton takes its own reference off an object before the collector follows that.
func (r *run) unlinkedFirst(m, owner *object.Meta) bool {
	d := r.prospects[ownership{owner.UID, m.UID}]
	if !d.Linked {
		return false
	}
	unlinks := !d.Goes() && (d.Reason != v1alpha1.ReasonOtherOwner || link.HasLabelLink(m))
	races := r.deletions[owner.UID].foreground || !owner.HasFinalizer(v1alpha1.Finalizer)
	losesRace := races && r.scenario.has(collectorFirst)
	return r.scenario.has(sextonKeepsAll) || unlinks && !losesRace
}

var evidenceWords = map[v1alpha1.Evidence]string{
	v1alpha1.EvidenceReference:  "it has a reference to its owner",
	v1alpha1.EvidenceAnnotation: "its " + v1alpha1.OwnerKey + " annotation names its owner",
	v1alpha1.EvidenceSDK:        "an operator SDK's annotations name its owner",
	v1alpha1.EvidenceField:      "its owned-by field names its owner",
	v1alpha1.EvidenceRule:       "it matches the rule, and the operator created it",
}

// runSexton deletes an owner's dependents, once no operator's finalizer holds the owner.
func (r *run) runSexton(owner *object.Meta) {
	forecast := r.Forecasts[owner.UID]
	if forecast == nil || r.held(owner) || r.scenario.has(sextonKeepsAll) {
		return
	}
	for _, d := range forecast.Dependents {
		if !r.deletes(d.UID) && !r.detached[d.UID] && r.goesWith(d, owner) {
			r.begin(d.Meta, objectDeletion{why: evidenceWords[d.Evidence], order: r.deletions[owner.UID].order + 1})
		}
	}
}

// goesWith reports whether a dependent goes with an owner, given what becomes of its other owners.
func (r *run) goesWith(d deletion.Prospect, owner *object.Meta) bool {
	others := slices.DeleteFunc(link.OwnersOf(d.Meta), func(uid types.UID) bool { return uid == owner.UID })
	keptForOthers := d.Reason == v1alpha1.ReasonOtherOwner && len(others) > 0
	if !d.Goes() && !keptForOthers {
		return false
	}
	keeps := func(uid types.UID) bool {
		if other := r.deletions[uid]; other != nil {
			return !other.gone
		}
		return !d.Goes()
	}
	return !slices.ContainsFunc(others, keeps)
}

// finding says why and when an object goes in this run.
func (r *run) finding(m *object.Meta) report.Finding {
	d := r.deletions[m.UID]
	f := report.About(m, report.Dependent, d.why)
	if r.isMember[m.UID] {
		f.Reason = report.Content
	}
	f.Order = d.order
	return f
}
