package registration_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/internal/registration"
	"sexton.dev/sexton/test/fixture"
)

// deletionOf is a user's delete of KIND/NAMESPACE/NAME, of the core group. Without a name it is one by collection.
func deletionOf(path, by string) variables {
	parts := strings.Split(path, "/")
	return variables{
		"request": variables{
			"operation": "DELETE",
			"userInfo":  variables{"username": by, "groups": []string{}},
			"kind":      variables{"group": "", "kind": parts[0]},
			"resource":  variables{"group": "", "resource": strings.ToLower(parts[0]) + "s"},
			"namespace": parts[1],
			"name":      parts[2],
			"options":   variables{},
		},
		"oldObject": variables{"metadata": variables{"namespace": parts[1], "name": parts[2]}},
	}
}

func TestGuardStaysExactForManyKindsAndWidensBeforeItsConditionIsTooLong(t *testing.T) {
	var definitions []*config.Definition
	for i := range 200 {
		resource := *fixture.Memcached
		resource.Group = fmt.Sprintf("service%d.cloud.example.com", i)
		resource.Plural = fmt.Sprintf("databaseinstances%d", i)
		definitions = append(definitions, fixture.Enforced(&resource))
	}
	policies := fixture.Cluster(config.Options{}, definitions...)
	for count, exact := range map[int]bool{200: true, 2000: false} {
		operators := sets.New[config.Account]()
		for i := range count {
			operators.Insert(config.Account{Namespace: fmt.Sprint("operator-system-", i), Name: "controller-manager"})
		}
		scope := registration.Of(policies, protect.Scope{Accounts: operators}, self)[registration.Guard.Name()]
		matches := compile(t, newEnvironment(t), scope.MatchConditions[0].Expression)
		const guarded = "ServiceAccount/operator-system-7/controller-manager"
		sendsOthers := matches(deletionOf("ServiceAccount/shop/controller-manager", person))
		if !matches(deletionOf(guarded, person)) || matches(deletionOf(guarded, self)) || sendsOthers == exact {
			t.Errorf("with %d operators, the wrong requests are sent", count)
		}
	}
}

func TestOnlyTheDeletesThatTheRuleConcernsAreSent(t *testing.T) {
	protected := protect.Scope{
		Accounts: sets.New(config.Account{Namespace: "ops", Name: "manager"}),
		Objects:  sets.New(fixture.Object(fixture.Secret, "vault/cloud").Key()),
	}
	scopes := registration.Of(fixture.Policies(), protected, self)
	for _, c := range []struct {
		webhook  registration.Webhook
		path, by string
		sent     bool
	}{
		{registration.Guard, "Secret/vault/cloud", person, true},
		{registration.Guard, "Secret/vault/other", person, false},
		{registration.Guard, "Secret/ops/manager", person, false},
		{registration.Guard, "Secret/vault/cloud", config.NamespaceController, false},
		{registration.Teardown, "Secret/shop/", person, true},
		{registration.Teardown, "Secret/typo/", person, true},
		{registration.Teardown, "Secret/ops/", person, true},
		{registration.Teardown, "Secret/vault/", person, true},
		{registration.Teardown, "Secret/shop/x", config.NamespaceController, true},
		{registration.Teardown, "Secret/shop/x", person, false},
		{registration.Teardown, "Event/shop/", person, false},
		{registration.Teardown, "Secret/plain/", person, false},
		{registration.Teardown, "Secret/trial/", person, false},
		{registration.Teardown, "Secret/kube-system/", person, false},
	} {
		scope := scopes[c.webhook.Name()]
		if len(scope.NamespaceSelector.MatchExpressions) > 0 {
			t.Fatalf("%s has a namespaceSelector", c.webhook)
		}
		if compile(t, newEnvironment(t), scope.MatchConditions[0].Expression)(deletionOf(c.path, c.by)) != c.sent {
			t.Errorf("wrong for %+v", c)
		}
	}
}

func TestOneNamespacesAccountsAndObjectsSoonStopChangingTheScopes(t *testing.T) {
	scopesWith := func(count int) map[string]registration.Scope {
		protected := protect.Scope{Accounts: sets.New[config.Account](), Objects: sets.New[object.Key]()}
		for i := range count {
			protected.Accounts.Insert(config.Account{Namespace: "shop", Name: fmt.Sprint("account-", i)})
			protected.Objects.Insert(fixture.Object(fixture.Secret, fmt.Sprint("shop/secret-", i)).Key())
		}
		return registration.Of(fixture.Policies(), protected, self)
	}
	many := scopesWith(100)
	if !reflect.DeepEqual(scopesWith(6), many) {
		t.Error("the scopes differ between 6 and 100")
	}
	matches := compile(t, newEnvironment(t), many[registration.Guard.Name()].MatchConditions[0].Expression)
	for path, sent := range map[string]bool{
		"ServiceAccount/shop/account-99": true,
		"Secret/shop/secret-99":          true,
		"ServiceAccount/shops/account-1": false,
		"Secret/depot/secret-1":          false,
	} {
		if matches(deletionOf(path, person)) != sent {
			t.Errorf("wrong for %s", path)
		}
	}
}

// GKE Autopilot refuses a webhook that matches nodes, volumes, certificate requests or token reviews, also by wildcard.
func TestRulesCoverEveryNamespacedResourceAndNothingThatAutopilotForbids(t *testing.T) {
	forbidden := []*object.Resource{
		{Version: "v1", Plural: "nodes", Kind: "Node"},
		{Version: "v1", Plural: "persistentvolumes", Kind: "PersistentVolume"},
		{Group: "certificates.k8s.io", Version: "v1", Plural: "certificatesigningrequests", Kind: "Request"},
		{Group: "authentication.k8s.io", Version: "v1", Plural: "tokenreviews", Kind: "TokenReview"},
	}
	namespaced := []*object.Resource{
		fixture.Secret,
		{Group: "certificates.k8s.io", Version: "v1", Plural: "podcertificaterequests", Kind: "Pod", Namespaced: true},
		{Group: "route.openshift.io", Version: "v1", Plural: "routes", Kind: "Route", Namespaced: true},
	}
	var catalog config.Catalog
	for _, resource := range slices.Concat(forbidden, namespaced) {
		catalog = append(catalog, config.CatalogEntry{Resource: resource})
	}
	policies := config.NewSet(config.Options{}, []*config.Definition{fixture.Enforced(fixture.Memcached)}, catalog)
	covers := func(scope registration.Scope, resource *object.Resource) bool {
		has := func(names []string, name string) bool { return sets.New(names...).HasAny(name, "*") }
		return slices.ContainsFunc(scope.Rules, func(rule admissionv1.RuleWithOperations) bool {
			return has(rule.APIGroups, resource.Group) && has(rule.Resources, resource.Plural)
		})
	}

	scopes := registration.Of(policies, protect.Scope{}, self)
	for name, scope := range scopes {
		for _, resource := range forbidden {
			if covers(scope, resource) {
				t.Errorf("%s matches %s", name, resource)
			}
		}
	}
	for _, resource := range append(namespaced, fixture.Memcached) {
		if !covers(scopes[registration.Teardown.Name()], resource) {
			t.Errorf("a namespace's deletion could take its %s unseen", resource)
		}
	}
}
