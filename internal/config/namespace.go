package config

import (
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
)

// Namespace is what Sexton keeps of a Namespace.
type Namespace struct {
	Name string
	UID  types.UID
	Mode Mode
	// Problem is what is wrong with its labels and annotations.
	Problem string
	// Deleted is when its deletion began, and Gone is true once it has finished.
	Deleted time.Time
	Gone    bool
	// Teardown is the mark of a hold.
	Teardown string

	settings layer
}

// NamespaceOf reads a Namespace's opt-in and settings.
func NamespaceOf(from metav1.Object) Namespace {
	namespace := Namespace{Name: from.GetName(), UID: from.GetUID(), Teardown: from.GetAnnotations()[v1alpha1.TeardownKey]}
	if deleted := from.GetDeletionTimestamp(); deleted != nil {
		namespace.Deleted = deleted.Time
	}
	problems := namespace.readSettings(from.GetAnnotations())
	if mistake, found := namespaceMistake(from); found {
		problems = append(problems, mistake.String())
	}
	if value, set := from.GetLabels()[v1alpha1.ModeKey]; set {
		mode, err := ParseMode(value)
		if namespace.Mode = modeOf(mode); err != nil {
			namespace.Mode = Misconfigured
			problems = append(problems, fmt.Sprintf("%s: %v", v1alpha1.ModeKey, err))
		}
	}
	if len(problems) > 0 {
		consequence := "the namespace only audits until this is fixed"
		if namespace.Mode = min(namespace.Mode, Misconfigured); namespace.Mode == Off {
			consequence = "the namespace is not opted in"
		}
		namespace.Problem = strings.Join(append(problems, consequence), "; ")
	}
	return namespace
}

// readSettings keeps the good values, and says what is wrong with the others.
func (n *Namespace) readSettings(annotations map[string]string) (problems []string) {
	for _, key := range namespaceSettings {
		value, set := annotations[key]
		if !set {
			continue
		}
		if errs := new(Settings).apply(layer{key: value}); len(errs) > 0 {
			problems = append(problems, errs[0].Error())
			continue
		}
		if n.settings == nil {
			n.settings = layer{}
		}
		n.settings[key] = value
	}
	return problems
}
