package link

import (
	"fmt"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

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
	adopt := func() string { return m.Command("annotate", "--overwrite", v1alpha1.OwnerKey+"="+owner.Key().String()) }
	switch reason {
	case v1alpha1.ReasonKeepMark:
		why.Message = v1alpha1.KeepIfKey + " is true of its owner, or could not be evaluated."
		if mistake, found := config.UnknownKeyOn(m); found {
			why.Message = mistake.String() + "."
		} else if key, marked := config.KeepMark(m); marked {
			why.Message = "it is marked with " + key + "."
		}
	case v1alpha1.ReasonCopy:
		why.Message, why.Fix = "it is a copy of a dependent. To let it be linked:", unmark(m)
	case v1alpha1.ReasonDetached:
		why.Message, why.Fix = "it was detached from its owner. To let it be linked:", unmark(m)
	case v1alpha1.ReasonCreatorUnknown:
		why.Message, why.Fix = "it matches the rule, but nothing shows that the operator created it. To adopt it:", adopt()
	case v1alpha1.ReasonSeveralOwners:
		why.Message, why.Fix = "its evidence fits several owners. To adopt it:", adopt()
	case v1alpha1.ReasonOwnerUnknown:
		why.Message = "its link names an owner that Sexton does not know, as after a restore. It stays, and is linked again if that owner appears."
	case v1alpha1.ReasonNotOptedIn:
		why.Message = "its namespace does not enforce. To opt it in:"
		why.Fix = object.Kubectl("label", "--overwrite", "namespace", m.Namespace, v1alpha1.ModeKey+"="+string(v1alpha1.ModeEnforce))
	default:
	}
	return why
}

// unmark is the command that lifts an object's unlinked mark.
func unmark(m *object.Meta) string {
	return m.Command("annotate", "--overwrite", v1alpha1.UnlinkedKey+"=")
}
