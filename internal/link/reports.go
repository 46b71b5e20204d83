package link

import (
	"fmt"
	"slices"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// Report is evidence that did not lead to a link.
type Report struct {
	// Owner is nil if it is not known.
	Owner *object.Meta
	// The reason is empty for a link that only audit mode prevents.
	object.Explanation
}

func (d *draft) report(owner *object.Meta, reason v1alpha1.Reason) {
	why := Explain(reason, d.Object, owner)
	why.Message = fmt.Sprintf("%s is not linked: %s", d.Object, why.Message)
	d.verdict.Reports = append(d.verdict.Reports, Report{owner, why})
}

// reportMode reports a link that only a mode prevents, to an owner that is opted in.
func (d *draft) reportMode(owner Owner, p *config.Policy, evidence v1alpha1.Evidence) {
	switch mode := d.Policies.Mode(p, owner.Namespace); {
	case mode == config.Off:
	case d.Policies.Namespace(d.Object.Namespace).Mode < mode:
		d.report(owner.Meta, v1alpha1.ReasonNotOptedIn)
	default:
		message := fmt.Sprintf("In enforce mode, %s would be linked (evidence: %s).", d.Object, evidence)
		d.verdict.Reports = append(d.verdict.Reports, Report{owner.Meta, object.Explanation{Message: message}})
	}
}

// Explain puts into words why evidence does not count, with the way to change that.
// It has no words for a reason that is not about evidence.
func Explain(reason v1alpha1.Reason, m, owner *object.Meta) object.Explanation {
	why := object.Explanation{Reason: reason}
	adopt := func() string {
		return m.Command("annotate", "--overwrite", v1alpha1.OwnerKey+"="+owner.Key().String())
	}
	switch reason {
	case v1alpha1.ReasonKeepMark:
		why.Message = v1alpha1.KeepIfKey + " is true of its owner, or could not be evaluated."
		if unknown, found := config.UnknownKeyOn(m); found {
			why.Message = unknown.String() + "."
		} else if key, marked := config.KeepMark(m); marked {
			why.Message = "it is marked with " + key + "."
		}
	case v1alpha1.ReasonCopy:
		why.Message = "it is a copy of a dependent. To let it be linked:"
		why.Fix = unmarkCommand(m)
	case v1alpha1.ReasonDetached:
		why.Message = "it was detached from its owner. To let it be linked:"
		why.Fix = unmarkCommand(m)
	case v1alpha1.ReasonCreatorUnknown:
		why.Message = "it matches the rule, but nothing shows that the operator created it. To adopt it:"
		why.Fix = adopt()
	case v1alpha1.ReasonSeveralOwners:
		why.Message = "its evidence fits several owners. To adopt it:"
		why.Fix = adopt()
	case v1alpha1.ReasonOwnerUnknown:
		why.Message = "its link names an owner that Sexton does not know, as after a restore. " +
			"It stays, and is linked again if that owner appears."
	case v1alpha1.ReasonNotOptedIn:
		enforce := v1alpha1.ModeKey + "=" + string(v1alpha1.ModeEnforce)
		why.Message = "its namespace does not enforce. To opt it in:"
		why.Fix = object.Kubectl("label", "--overwrite", "namespace", m.Namespace, enforce)
	default:
	}
	return why
}

// unmarkCommand is the command that lifts an object's unlinked mark.
func unmarkCommand(m *object.Meta) string {
	return m.Command("annotate", "--overwrite", v1alpha1.UnlinkedKey+"=")
}

// annotationProblem says why an owner annotation will have no effect, if it will not.
func annotationProblem(m *object.Meta, policies *config.Set) string {
	key, err := ParseOwner(m.Annotations[v1alpha1.OwnerKey])
	p := kindNamed(policies, key.Kind)
	switch {
	case err != nil:
		return err.Error()
	case p == nil:
		return fmt.Sprintf("%q is not an opted-in kind", key.Kind)
	case !p.Covers(m.Resource.GroupKind()):
		return fmt.Sprintf("%s does not collect %s; see its %s", p.Name(), m.Resource, v1alpha1.ExtraDependentsKey)
	case p.Resource.Namespaced && m.Namespace == "" && key.Namespace == "":
		return "a cluster-scoped object must name its owner's namespace too"
	}
	return ""
}

// DescribeUnknownKey describes a mistyped or misplaced key on an owner or a dependent. The text is empty if there is no
// such key, or if the key was copied from the object's owner, which is then the one to fix. find looks up owners.
func DescribeUnknownKey(m *object.Meta, policies *config.Set, find func(Lookups, *config.Set) Owners) string {
	unknown, found := config.UnknownKeyOn(m)
	consequence := "; until this is fixed, Sexton does not link or collect the object"
	if p := policies.Kind(m.Resource.GroupKind()); p != nil && p.Mode > config.Off {
		unknown, found = p.UnknownKeyOn(m)
		consequence = "; until this is fixed, the owner counts as paused"
	}
	if !found || policies.Namespace(m.Namespace).Mode == config.Off {
		return ""
	}
	lookups := Lookups{Hints: OwnerHints(m, policies), Links: Of(m), References: m.References}
	for _, owner := range find(lookups, policies) {
		if owner.UID != m.UID && !owner.Gone && unknown.On(owner.Meta) {
			return ""
		}
	}
	return unknown.String() + consequence
}

// Uncovered returns the hints that an object would have, if the settings
// covered its kind. They are only ever reported.
func Uncovered(m *object.Meta, policies *config.Set) []OwnerHint {
	if hints := slices.Concat(annotationHints(m, policies), sdkHints(m, policies)); len(hints) > 0 {
		return slices.DeleteFunc(hints, func(hint OwnerHint) bool { return hint.Policy.Covers(m.Resource.GroupKind()) })
	}
	return UncoveredByRule(m, policies)
}

// UncoveredByRule returns the owners whose rule an object matches, although the rule does not cover its kind.
func UncoveredByRule(m *object.Meta, policies *config.Set) []OwnerHint {
	var hints []OwnerHint
	for _, p := range policies.Active() {
		if p.HasRule() && !p.RuleCovers(m.Resource.GroupKind()) {
			hints = append(hints, matchRule(m, p)...)
		}
	}
	return hints
}

// LeftBy is Outlives for an object that nobody has asked to keep.
func LeftBy(
	m *object.Meta, owner Owner, policies *config.Set, find func(Lookups, *config.Set) Owners,
) (v1alpha1.Evidence, bool) {
	if _, kept := config.KeepMark(m); kept {
		return "", false
	}
	return Outlives(m, owner, policies, find)
}

// Outlives returns the evidence by which an object is an owner's, although neither Sexton nor
// Kubernetes will delete the object. find looks up the other owners to which it may belong.
func Outlives(
	m *object.Meta, owner Owner, policies *config.Set, find func(Lookups, *config.Set) Owners,
) (v1alpha1.Evidence, bool) {
	if m.Terminating() {
		return "", false
	}
	if ref, referenced := m.ReferenceTo(owner.UID); referenced {
		p := policies.Kind(owner.Resource.GroupKind())
		followed := followable(m, ref, owner.Meta, p)
		left := len(m.References) == 1 && !followed && !p.FollowsReferences(m.Resource.GroupKind())
		return v1alpha1.EvidenceReference, left
	}
	hints := Uncovered(m, policies)
	i := indexOfHint(hints, owner)
	if i < 0 || len(m.References) > 0 {
		return "", false
	}
	all := slices.Concat(hints, OwnerHints(m, policies))
	if hasOtherOwner(owner, all, find(Lookups{Hints: all}, policies)) {
		return "", false
	}
	evidence := hints[i].Evidence
	return evidence, evidence != v1alpha1.EvidenceRule || LooksMadeByOperator(m, owner.Meta)
}
