package policy

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
)

// Namespace is what Sexton keeps of a Namespace.
type Namespace struct {
	Name string
	Mode Mode
	// Problem is what is wrong with its label.
	Problem string
	// Deleted is when its deletion began, and Gone is true once it has finished.
	Deleted time.Time
	Gone    bool
}

// NamespaceOf reads a Namespace's opt-in.
func NamespaceOf(from metav1.Object) Namespace {
	namespace := Namespace{Name: from.GetName()}
	if deleted := from.GetDeletionTimestamp(); deleted != nil {
		namespace.Deleted = deleted.Time
	}
	if value, set := from.GetLabels()[v1alpha1.ModeKey]; set {
		mode, err := ParseMode(value)
		namespace.Mode = modeOf(mode)
		if err != nil {
			namespace.Mode, namespace.Problem = Misconfigured, fmt.Sprintf("%s: %v; the namespace only audits until this is fixed", v1alpha1.ModeKey, err)
		}
	}
	return namespace
}
