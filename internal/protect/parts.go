package protect

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/auth/rbac/validation"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
)

// This file says which operators run on an object, and whether another object does the same job.

// A Target is an object that somebody wants to delete.
type Target struct {
	*object.Meta
	Parts []Part
}

// A Part says that an account runs on an object.
type Part struct {
	// Account has no name if the object is a Namespace, on which all its accounts run.
	Account config.Account
	// Only is the one namespace in which a role or a binding gives the account rights. It is empty for all.
	Only string
}

func (p Part) isOf(account config.Account) bool {
	return p.Account == account || p.Account == config.Account{Namespace: account.Namespace}
}

// serves reports whether one of a clean-up's operators needs a part for that clean-up.
func (c Cluster) serves(p Part, operators []config.Account, cleanup Cleanup) bool {
	home := cleanup.Owner.Namespace
	switch {
	case p.Account.Name == "" && p.Account.Namespace == home:
		return false // The owners in a namespace are deleted with it, and go first.
	case !slices.ContainsFunc(operators, p.isOf):
		return false
	case p.Only == "" || p.Only == p.Account.Namespace || p.Only == home:
		return true
	}
	// What the owner names in a third namespace is of no use without the right to read it.
	isThere := func(key object.Key) bool { return key.Namespace == p.Only }
	return c.reaches(cleanup, p.Only) && slices.ContainsFunc(c.namedBy(cleanup.Owner), isThere)
}

var (
	podKind     = kube.Pods.GroupKind()
	accountKind = schema.GroupKind{Kind: rbacv1.ServiceAccountKind}
)

func isWorkload(m *object.Meta) bool {
	return m.Resource.Group == "apps" && m.Resource.Kind != "ControllerRevision"
}

func isRole(m *object.Meta) bool {
	return m.Resource.Group == config.RBACGroup && strings.HasSuffix(m.Resource.Kind, "Role")
}

func isBinding(m *object.Meta) bool {
	return m.Resource.Group == config.RBACGroup && strings.HasSuffix(m.Resource.Kind, "Binding")
}

func isNamespace(m *object.Meta) bool { return m.Resource.GroupKind() == kube.Namespaces.GroupKind() }

// isEssential reports whether an operator stops working without such a part, whatever the operator does.
func isEssential(m *object.Meta) bool {
	return isWorkload(m) || isRole(m) || isBinding(m) || isNamespace(m) || m.Resource.GroupKind() == accountKind
}

// needsManifest reports whether TargetOf reads more than the metadata of an object.
func needsManifest(m *object.Meta) bool {
	return isWorkload(m) || isBinding(m) || m.Resource.GroupKind() == podKind
}

// TargetOf finds the accounts that run on an object. manifest is the object as JSON.
func (c Cluster) TargetOf(m *object.Meta, manifest []byte) (Target, error) {
	var content struct {
		Spec struct {
			ServiceAccountName string                 `json:"serviceAccountName"`
			Template           corev1.PodTemplateSpec `json:"template"`
		} `json:"spec"`
		Subjects []rbacv1.Subject `json:"subjects"`
	}
	if needsManifest(m) {
		if err := json.Unmarshal(manifest, &content); err != nil {
			return Target{}, fmt.Errorf("decoding %s: %w", m, err)
		}
	}

	target := Target{Meta: m}
	beside := func(name string) []Part {
		return []Part{{Account: config.Account{Namespace: m.Namespace, Name: cmp.Or(name, "default")}}}
	}
	switch {
	case isNamespace(m):
		target.Parts = []Part{{Account: config.Account{Namespace: m.Name}}}
	case m.Resource.GroupKind() == accountKind:
		target.Parts = beside(m.Name)
	case m.Resource.GroupKind() == podKind:
		target.Parts = beside(content.Spec.ServiceAccountName)
	case isWorkload(m):
		target.Parts = beside(content.Spec.Template.Spec.ServiceAccountName)
	case isBinding(m):
		target.Parts = partsOfBinding(m.Namespace, content.Subjects)
	default:
		for _, known := range c.Operators.WithPart(partKey(m)) {
			target.Parts = append(target.Parts, Part{Account: known.Account})
		}
	}
	return target, nil
}

// partKey is the key under which an object may be a known part. A Service works only with its endpoints.
func partKey(m *object.Meta) object.Key {
	service := object.Key{Kind: schema.GroupKind{Kind: "Service"}, Namespace: m.Namespace}
	switch m.Resource.GroupKind() {
	case schema.GroupKind{Kind: "Endpoints"}:
		service.Name = m.Name
	case schema.GroupKind{Group: discoveryv1.GroupName, Kind: "EndpointSlice"}:
		service.Name, _ = m.Labels.Get(discoveryv1.LabelServiceName)
	default:
		return m.Key()
	}
	return service
}

func partsOfBinding(namespace string, subjects []rbacv1.Subject) []Part {
	var parts []Part
	for _, subject := range subjects {
		if account, isAccount := operator.AccountOf(subject, namespace); isAccount {
			parts = append(parts, Part{Account: account, Only: namespace})
		}
	}
	return parts
}

// A workload is a Deployment, a StatefulSet or a DaemonSet.
type workload struct {
	*object.Meta
	account config.Account
	// commands say what each container runs, without its image's version. programs also leave out the flags.
	commands, programs sets.Set[string]
}

func newWorkload(m *object.Meta, pod corev1.PodSpec) workload {
	w := workload{
		Meta:     m,
		account:  config.Account{Namespace: m.Namespace, Name: cmp.Or(pod.ServiceAccountName, "default")},
		commands: sets.New[string](),
		programs: sets.New[string](),
	}
	for _, container := range pod.Containers {
		image := path.Base(container.Image)
		image, _, _ = strings.Cut(image, "@")
		image, _, _ = strings.Cut(image, ":")
		command := strings.Join(slices.Concat([]string{image}, container.Command, container.Args), " ")
		program, _, _ := strings.Cut(command, " -")
		w.commands.Insert(command)
		w.programs.Insert(program)
	}
	return w
}

// succeeds reports whether a workload was made to take the place of an earlier one.
func (w workload) succeeds(earlier workload) bool {
	const installTime = time.Minute
	switch later := w.Created.Sub(earlier.Created); {
	case w.UID == earlier.UID || later < 0:
		return false
	case later < installTime:
		// A controller and its webhook are installed together, and may differ by no more than a flag.
		return w.commands.Equal(earlier.commands)
	}
	// A new version may add a sidecar, or drop one.
	return w.programs.IsSuperset(earlier.programs) || earlier.programs.IsSuperset(w.programs)
}

// A binding is a RoleBinding or a ClusterRoleBinding, with the rules of its role.
type binding struct {
	uid       types.UID
	namespace string
	created   time.Time
	role      object.Key
	parts     []Part
	rules     []rbacv1.PolicyRule
}

func (b binding) binds(account config.Account) bool {
	return slices.ContainsFunc(b.parts, func(p Part) bool { return p.Account == account })
}

// replacedBy reports whether an account's other bindings do a binding's job, for the owners of a resource.
func (b binding) replacedBy(others []binding, owners *object.Resource) bool {
	var remaining []rbacv1.PolicyRule
	hasLater := false
	for _, other := range others {
		if other.namespace == "" || other.namespace == b.namespace {
			remaining = append(remaining, other.rules...)
			hasLater = hasLater || other.created.After(b.created)
		}
	}
	updates := func(rules []rbacv1.PolicyRule) bool {
		return slices.ContainsFunc([]string{"update", "patch"}, func(verb string) bool {
			return covers(rules, rbacv1.PolicyRule{
				APIGroups: []string{owners.Group},
				Resources: []string{owners.Plural},
				Verbs:     []string{verb},
			})
		})
	}
	// A later version of an operator may ask for fewer rights.
	kept := filter(b.rules, func(rule rbacv1.PolicyRule) bool { return covers(remaining, rule) })
	keepsMost := 2*len(kept) > len(b.rules) && (updates(remaining) || !updates(b.rules))
	return len(kept) == len(b.rules) || hasLater && keepsMost
}

func covers(granted []rbacv1.PolicyRule, wanted rbacv1.PolicyRule) bool {
	all, _ := validation.Covers(granted, []rbacv1.PolicyRule{wanted})
	return all
}
