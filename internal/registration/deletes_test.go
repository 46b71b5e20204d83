package registration_test

import (
	"fmt"
	"strings"
	"testing"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/registration"
	"sexton.dev/sexton/test/fixture"
)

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
		var operators []config.Account
		for i := range count {
			namespace := fmt.Sprint("operator-system-", i)
			operators = append(operators, config.Account{Namespace: namespace, Name: "controller-manager"})
		}
		scope := registration.OfGuard(policies, operators, self)
		matches := compile(t, newEnvironment(t), scope.MatchConditions[0].Expression)
		sent := func(by, path string) bool {
			namespace, name, _ := strings.Cut(path, "/")
			return matches(variables{
				"request": variables{
					"userInfo": variables{"username": by},
					"kind":     variables{"group": "", "kind": "ServiceAccount"},
				},
				"oldObject": variables{"metadata": variables{"namespace": namespace, "name": name}},
			})
		}
		const guarded = "operator-system-7/controller-manager"
		if !sent(person, guarded) || sent(self, guarded) || sent(person, "shop/controller-manager") == exact {
			t.Errorf("with %d operators, the wrong requests are sent", count)
		}
	}
}
