package plan

import (
	"slices"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

// Leftover is an object of the owner's, of a kind that the settings do not cover.
type Leftover struct {
	*object.Meta
	Evidence v1alpha1.Evidence
}

// maxLeftovers leaves most of a record's list to what Sexton acts on.
const maxLeftovers = MaxListed / 5

// listUncovered puts on record what the clean-up that a release skips would
// have deleted, and Sexton will not. Later plans carry the entries over.
func (p *planner) listUncovered() {
	if len(p.releases) == 0 || p.Status.Propagation == v1alpha1.PropagationOrphan || p.Policy.Keeps(p.Owner.Meta) {
		return
	}
	for _, m := range p.Uncovered[:min(len(p.Uncovered), maxLeftovers)] {
		if slices.ContainsFunc(p.Status.Dependents, func(d v1alpha1.DependentStatus) bool { return d.UID == m.UID }) {
			continue
		}
		why := object.Explanation{
			Message: v1alpha1.ExtraDependentsKey + " does not name " + m.Resource.Plural + ". If nothing needs it:",
			Fix:     m.Command("delete"),
		}
		p.Status.Dependents = append(p.Status.Dependents, v1alpha1.DependentStatus{
			ObjectReference: m.Identity(), Evidence: m.Evidence,
			Outcome: v1alpha1.OutcomeLeft, Reason: v1alpha1.ReasonNotCovered, Message: why.String(),
		})
	}
}
