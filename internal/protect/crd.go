package protect

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// This file judges the deletion of a CRD, which deletes all the objects of its kind. Their operator then destroys
// what they stand for. Keeping an operator alive would make an uninstall more destructive, if its CRDs could go.

// GuardCRD judges the deletion of a CRD by its objects. kept is a clean-up for which Sexton is keeping
// the CRD's operator alive, if there is one. Every object then counts, whether it is opted in or not.
func (c Cluster) GuardCRD(crd *object.Meta, objects []*object.Meta, kept *Cleanup) Verdict {
	p := c.Policies.Named(crd.Name)
	var needs []Need
	for _, m := range objects {
		cleanup, optedIn := c.cleanupOf(m)
		guarded := optedIn && p.GuardOperator != config.GuardOff
		switch {
		case kept != nil && HasOperatorFinalizer(m) && !m.Terminating():
			needs = append(needs, Need{Cleanup: Cleanup{Owner: m, Policy: p, Enforced: true}})
		case guarded && (cleanup.Live() || cleanup.pending(c.Now)):
			needs = append(needs, Need{Cleanup: cleanup})
		}
	}
	var verdict Verdict
	if len(needs) == 0 {
		return verdict
	}

	slices.SortFunc(needs, byOwner)
	o := objection{policy: p, binding: needs}
	if kept != nil {
		o.policy = kept.Policy
	}
	if live := filter(needs, Need.Live); len(live) > 0 {
		o.reason = fmt.Sprintf(
			"Deleting %s would delete %d of kind %s that have an operator's finalizer, such as %s, and their data.",
			crd, len(live), p.Resource.Kind, live[0].Owner)
		o.advice = adviceToDelete(live, objects)
	} else {
		o.reason = fmt.Sprintf("%s is needed by its operator.", crd) + awaitedSentence(needs)
	}
	verdict.add(crd, o)
	return verdict
}

// unreadCRD is the verdict on a CRD whose objects could not be listed, while its operator may be kept alive.
func unreadCRD(crd *object.Meta, kept Cleanup) Verdict {
	var verdict Verdict
	reason := fmt.Sprintf("Sexton may be keeping the operator of %s alive, and could not read whether deleting %s"+
		" would have that operator destroy anything. Try again.", kept.Owner, crd)
	verdict.add(crd, objection{policy: kept.Policy, reason: reason, binding: []Need{{Cleanup: kept}}})
	return verdict
}

// keepable lists the clean-ups for which Sexton may be keeping an operator alive.
func (c Cluster) keepable() []Need {
	var needs []Need
	for _, p := range c.Policies.Guarded() {
		for _, cleanup := range c.cleanupsOfKind(p) {
			if p.GuardOperator != config.GuardWarn && cleanup.Enforced && len(c.operatorsOf(cleanup)) > 0 {
				needs = append(needs, Need{Cleanup: cleanup})
			}
		}
	}
	return needs
}

// keepsOperator reports whether Sexton would refuse to delete the operator of one of keepable.
func (c Cluster) keepsOperator(cleanup Cleanup, removing sets.Set[object.App]) bool {
	_, removed := c.removedWith(cleanup, removing)
	return removed || cleanup.pending(c.Now) || cleanup.Live() && cleanup.Policy.GuardOperator == config.GuardRefuse
}
