package link

import (
	"fmt"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
)

func (d *draft) report(owner *object.Meta, reason v1alpha1.Reason) {
	message := fmt.Sprintf("%s is not linked: %s", d.Object, Explain(reason, d.Object, owner))
	d.verdict.Reports = append(d.verdict.Reports, Report{Owner: owner, Reason: reason, Message: message})
}

// reportStance reports a link that only a mode prevents, to an owner that is opted in.
func (d *draft) reportStance(owner Owner, p *policy.Policy, evidence v1alpha1.Evidence) {
	switch stance := d.Policies.Stance(p, owner.Namespace); {
	case stance == policy.Off:
	case d.Policies.Namespace(d.Object.Namespace).Stance < stance:
		d.report(owner.Meta, v1alpha1.ReasonNotOptedIn)
	default:
		message := fmt.Sprintf("In enforce mode, %s would be linked (evidence: %s).", d.Object, evidence)
		d.verdict.Reports = append(d.verdict.Reports, Report{Owner: owner.Meta, Message: message})
	}
}

// Explain puts into words why evidence does not count, with the way to change that.
// It returns nothing for a reason that is not about evidence.
func Explain(reason v1alpha1.Reason, m, owner *object.Meta) string {
	adopt := func(why string) string {
		return why + " To adopt it: " + m.Command("annotate", "--overwrite", v1alpha1.OwnerKey+"="+owner.Key().String())
	}
	switch reason {
	case v1alpha1.ReasonKeepMark:
		if key, marked := policy.KeepMark(m); marked {
			return "it is marked with " + key + "."
		}
		return v1alpha1.KeepIfKey + " is true of its owner, or could not be evaluated."
	case v1alpha1.ReasonCopy:
		return "it is a copy of a dependent. To let it be linked: " + unmark(m)
	case v1alpha1.ReasonDetached:
		return "it was detached from its owner. To let it be linked: " + unmark(m)
	case v1alpha1.ReasonCreatorUnknown:
		return adopt("it matches the rule, but nothing shows that the operator created it.")
	case v1alpha1.ReasonSeveralOwners:
		return adopt("its evidence fits several owners.")
	case v1alpha1.ReasonOwnerUnknown:
		return "its link names an owner that Sexton does not know, as after a restore. It stays, and is linked again if that owner appears."
	case v1alpha1.ReasonNotOptedIn:
		return "its namespace does not enforce. To opt it in: " +
			object.Kubectl("label", "--overwrite", "namespace", m.Namespace, v1alpha1.ModeKey+"="+string(v1alpha1.ModeEnforce))
	default:
		return ""
	}
}

// unmark is the command that lifts an object's unlinked mark.
func unmark(m *object.Meta) string {
	return m.Command("annotate", "--overwrite", v1alpha1.UnlinkedKey+"=")
}
