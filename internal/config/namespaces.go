package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

// Namespace is what Sexton keeps of a Namespace.
type Namespace struct {
	Name string
	UID  types.UID
	Mode Mode
	// Labelled is true if it has the label sexton.dev/mode, even as off.
	Labelled bool
	// Paused is true if its annotation pauses every owner in it.
	Paused bool
	// Problem is what is wrong with its labels and annotations.
	Problem string
	// Deleted is when its deletion began, and Gone is true once it has finished.
	Deleted time.Time
	Gone    bool
	// Teardown is the sexton.dev/teardown annotation, which shows that Sexton holds the namespace's deletion.
	Teardown string
	// App is the one whose removal would delete the namespace, or nil.
	App *object.App

	settings layer
}

// NamespaceOf reads a Namespace's opt-in and settings.
func NamespaceOf(from metav1.Object) Namespace {
	namespace := Namespace{
		Name:     from.GetName(),
		UID:      from.GetUID(),
		Paused:   AsksForPause(from.GetAnnotations()),
		Teardown: from.GetAnnotations()[v1alpha1.TeardownKey],
		App:      GoesWithApp(Trim(&object.Resource{Kind: "Namespace"}, from)),
	}
	if deleted := from.GetDeletionTimestamp(); deleted != nil {
		namespace.Deleted = deleted.Time
	}
	problems := namespace.readSettings(from.GetAnnotations())
	if unknown, found := unknownKeyOnNamespace(from); found {
		problems = append(problems, unknown.String())
	}
	if value, set := from.GetLabels()[v1alpha1.ModeKey]; set {
		mode, err := ParseMode(value)
		namespace.Labelled = true
		namespace.Mode = modeOf(mode)
		if err != nil {
			namespace.Mode = Misconfigured
			problems = append(problems, fmt.Sprintf("%s: %v", v1alpha1.ModeKey, err))
		}
	}
	if len(problems) > 0 {
		namespace.Mode = min(namespace.Mode, Misconfigured)
		consequence := "the namespace only audits until this is fixed"
		if namespace.Mode == Off {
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

// KindIn returns the policy of a custom kind as it holds in a namespace, or nil.
func (s *Set) KindIn(kind schema.GroupKind, namespace string) *Policy {
	return s.Kind(kind).In(s.Namespace(namespace))
}

// In lays a namespace's settings over a kind's. Whoever may annotate a namespace may not be trusted with the
// kind, so a namespace cannot change a deadline that the kind sets to never, turn release-finalizers back
// on, or outlive its own deletion for longer than the kind allows.
func (p *Policy) In(namespace Namespace) *Policy {
	if p == nil || len(namespace.settings) == 0 && !namespace.Paused {
		return p
	}
	here := *p
	if namespace.Paused {
		here.Pause = max(p.Pause, NamespacePaused)
	}
	here.fromNamespace = maps.Clone(namespace.settings)
	for key, final := range map[string]bool{
		v1alpha1.ReleaseAfterKey:      p.ReleaseAfter == Never,
		v1alpha1.ReleaseAfterDownKey:  p.ReleaseAfterDown == Never,
		v1alpha1.ReleaseAfterGoneKey:  p.ReleaseAfterGone == Never,
		v1alpha1.ReleaseFinalizersKey: !p.ReleaseFinalizers,
	} {
		if final {
			delete(here.fromNamespace, key)
		}
	}
	here.apply(here.fromNamespace) // NamespaceOf has dropped any bad value.
	here.TeardownTimeout = min(here.TeardownTimeout, p.LongestTeardown)
	return &here
}

// DescribeSetting puts a setting and its value into words, which name the namespace if the value came from there.
func (p *Policy) DescribeSetting(key, value string) string {
	if _, local := p.fromNamespace[key]; local {
		return "the namespace's " + key + " is " + value
	}
	return key + " is " + value
}

// Excluded lists the namespaces that never count.
func (s *Set) Excluded() []string {
	if own := s.options.Namespace; own != "" && own != metav1.NamespaceSystem {
		return []string{metav1.NamespaceSystem, own}
	}
	return []string{metav1.NamespaceSystem}
}

// Namespace returns a namespace, with the mode that holds in it. The empty
// name stands for cluster scope, which needs no opt-in.
func (s *Set) Namespace(name string) Namespace {
	namespace, known := s.overrides[name]
	if !known {
		namespace, known = s.namespaces[name]
	}
	switch {
	case name == "":
		namespace = Namespace{Mode: Enforce}
	case !known:
		namespace = Namespace{Name: name, Gone: true}
	case name == metav1.NamespaceSystem || name == s.options.Namespace:
		namespace.Mode = Off
	}
	namespace.Mode = min(namespace.Mode, s.options.maxMode())
	return namespace
}

// Namespaces lists those that exist, by name.
func (s *Set) Namespaces() (all []Namespace) {
	for _, name := range slices.Sorted(maps.Keys(s.namespaces)) {
		if namespace := s.Namespace(name); !namespace.Gone {
			all = append(all, namespace)
		}
	}
	return all
}

// BadNamespaces lists the namespaces that have a Problem.
func (s *Set) BadNamespaces() []string {
	var names []string
	for name, namespace := range s.namespaces {
		if namespace.Problem != "" && !namespace.Gone {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// Terminating lists the namespaces that are opted in and being deleted.
func (s *Set) Terminating() []string {
	return slices.DeleteFunc(s.AllTerminating(), func(name string) bool { return s.Namespace(name).Mode == Off })
}

// AllTerminating lists the namespaces that are being deleted, whether they are opted in or not.
func (s *Set) AllTerminating() (names []string) {
	for name, namespace := range s.namespaces {
		if namespace.Terminating() {
			names = append(names, name)
		}
	}
	return names
}

// Enforcing lists the namespaces that are opted in to enforce, also those whose settings have a mistake.
func (s *Set) Enforcing() []string {
	var names []string
	for name, namespace := range s.namespaces {
		if !namespace.Gone && s.Namespace(name).Mode >= Misconfigured {
			names = append(names, name)
		}
	}
	return names
}

// OthersEnforce reports whether any namespace but this one is among those that Enforcing lists.
func (s *Set) OthersEnforce(name string) bool {
	for other, namespace := range s.namespaces {
		if other != name && !namespace.Gone && s.Namespace(other).Mode >= Misconfigured {
			return true
		}
	}
	return false
}

// Terminating reports whether the namespace is being deleted.
func (n Namespace) Terminating() bool { return !n.Deleted.IsZero() && !n.Gone }
