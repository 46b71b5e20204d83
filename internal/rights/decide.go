// Package rights makes Sexton's rights follow the opt-in. Sexton fills one ClusterRole with the
// custom resources that it works on, within what config/rbac/confinement.yaml allows there.
package rights

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// RoleName names the ClusterRole that Sexton fills. Where it does not exist, Sexton grants itself nothing.
const RoleName = "sexton-granted"

// Access is what Sexton may do with a resource. Each level includes those before it.
type Access int

// The levels of access.
const (
	None Access = iota
	Read
	Write
)

var verbs = map[Access][]string{
	Read:  {"get", "list", "watch"},
	Write: {"get", "list", "watch", "patch", "delete"},
}

// KubernetesAddOns are the API groups under k8s.io that have only custom resources. The admission policy
// refuses every other group there, since it cannot tell a CRD from a group that a new Kubernetes builds in.
var KubernetesAddOns = []string{
	"app.k8s.io",
	"autoscaling.k8s.io",
	"externaldns.k8s.io",
	"gateway.networking.k8s.io",
	"groupsnapshot.storage.k8s.io",
	"inference.networking.k8s.io",
	"objectstorage.k8s.io",
	"policy.networking.k8s.io",
	"populator.storage.k8s.io",
	"snapshot.storage.k8s.io",
}

// Grantable reports whether Sexton would grant itself a resource.
func Grantable(policies *config.Set, resource *object.Resource) bool {
	allowed := !strings.HasSuffix(resource.Group, ".k8s.io") || slices.Contains(KubernetesAddOns, resource.Group)
	return allowed && policies.Named(resource.String()) != nil && config.Collectable(resource.GroupKind())
}

// Advice names the chart's value that grants a resource which Sexton does not grant itself.
func Advice(resource *object.Resource) string {
	return "add " + resource.String() + " to the chart's rbac.extraResources"
}

// Set is the access to each of some resources.
type Set map[schema.GroupResource]Access

// Add raises the access to those of some resources that are grantable.
func (s Set) Add(policies *config.Set, access Access, resources ...*object.Resource) {
	for _, resource := range resources {
		if Grantable(policies, resource) {
			s.raise(resource.GVR().GroupResource(), access)
		}
	}
}

func (s Set) raise(resource schema.GroupResource, access Access) {
	s[resource] = max(s[resource], access)
}

// Beyond returns the entries that another set does not cover.
func (s Set) Beyond(other Set) Set {
	beyond := Set{}
	for resource, access := range s {
		if access > other[resource] {
			beyond[resource] = access
		}
	}
	return beyond
}

// SetOf reads a role's rules. A rule that Sexton would not have written counts as the level that it fully grants,
// and at least as Read, so that it is either rewritten or taken out.
func SetOf(rules []rbacv1.PolicyRule) Set {
	s := Set{}
	for _, rule := range rules {
		access := Read
		lacks := func(verb string) bool { return !slices.Contains(rule.Verbs, verb) }
		if !slices.ContainsFunc(verbs[Write], lacks) && len(rule.ResourceNames) == 0 {
			access = Write
		}
		for _, group := range rule.APIGroups {
			for _, resource := range rule.Resources {
				s.raise(schema.GroupResource{Group: group, Resource: resource}, access)
			}
		}
	}
	return s
}

// Rules has one rule for each API group and level of access, in a fixed order.
func (s Set) Rules() []rbacv1.PolicyRule {
	resources := slices.SortedFunc(maps.Keys(s), func(a, b schema.GroupResource) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(s[b], s[a]), cmp.Compare(a.Resource, b.Resource))
	})
	var rules []rbacv1.PolicyRule
	for i, resource := range resources {
		access := s[resource]
		if access == None {
			continue
		}
		if i == 0 || resources[i-1].Group != resource.Group || s[resources[i-1]] != access {
			rules = append(rules, rbacv1.PolicyRule{APIGroups: []string{resource.Group}, Verbs: verbs[access]})
		}
		last := &rules[len(rules)-1]
		last.Resources = append(last.Resources, resource.Resource)
	}
	return rules
}
