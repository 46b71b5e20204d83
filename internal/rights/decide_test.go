package rights_test

import (
	"maps"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"pgregory.net/rapid"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/rights"
	"sexton.dev/sexton/test/fixture"
)

func TestOnlyCustomResourcesThatThePolicyAllowsAreGrantable(t *testing.T) {
	custom := func(group string) *object.Resource {
		return &object.Resource{Group: group, Version: "v1", Plural: "things", Kind: "Thing"}
	}
	grantable := map[*object.Resource]bool{
		fixture.Memcached:                   true,
		custom("cluster.x-k8s.io"):          true,
		custom("gateway.networking.k8s.io"): true,
		custom("networking.k8s.io"):         false,
		kube.Records:                        false,
	}
	var definitions []*config.Definition
	for resource := range grantable {
		definitions = append(definitions, fixture.Definition(resource))
	}
	grantable[kube.ClusterRoles] = false
	grantable[custom("aggregated.example.com")] = false

	policies := fixture.Cluster(config.Options{}, definitions...)
	for resource, want := range grantable {
		if got := rights.Grantable(policies, resource); got != want {
			t.Errorf("%s: got %t", resource, got)
		}
	}
}

func TestRulesGrantExactlyTheSet(t *testing.T) {
	resource := rapid.Custom(func(t *rapid.T) schema.GroupResource {
		return schema.GroupResource{
			Group:    rapid.SampledFrom([]string{"a.example.com", "b.example.com"}).Draw(t, "group"),
			Resource: rapid.SampledFrom([]string{"queues", "stores", "topics"}).Draw(t, "resource"),
		}
	})
	access := rapid.SampledFrom([]rights.Access{rights.None, rights.Read, rights.Write})
	fixture.Check(t, func(t *rapid.T) {
		set := rights.Set(rapid.MapOf(resource, access).Draw(t, "set"))
		if got := rights.SetOf(set.Rules()); !maps.Equal(got, set.Beyond(nil)) {
			t.Fatalf("%v came back as %v", set, got)
		}
	})
}

func TestRuleThatGrantsOnlyPartOfAWriteCountsAsARead(t *testing.T) {
	all := []string{"get", "list", "watch", "patch", "delete"}
	for _, rule := range []rbacv1.PolicyRule{{Verbs: all[:4]}, {Verbs: all, ResourceNames: []string{"one"}}} {
		rule.APIGroups = []string{"example.com"}
		rule.Resources = []string{"queues"}
		got := rights.SetOf([]rbacv1.PolicyRule{rule})
		if got[schema.GroupResource{Group: "example.com", Resource: "queues"}] != rights.Read {
			t.Errorf("%+v counts as %v", rule, got)
		}
	}
}
