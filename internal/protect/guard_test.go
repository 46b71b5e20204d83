package protect_test

import (
	"fmt"
	"testing"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/test/fixture"
)

func TestGuardCountsOnlyTheOwnersThatWouldBeStranded(t *testing.T) {
	policies := fixture.Policies("operator=depot/manager", "guard-operator=refuse")
	owner := func(at string) *object.Meta {
		return fixture.Object(fixture.Memcached, at, fixture.Finalizers("cache.example.com/cleanup"))
	}
	var many []*object.Meta
	for i := range 11 {
		many = append(many, owner(fmt.Sprintf("shop/%c", 'a'+i)))
	}
	account := config.Account{Namespace: "depot", Name: "manager"}
	namespace := config.Account{Namespace: "depot"}
	free := fixture.Object(fixture.Memcached, "shop/free")
	const deletes = "kubectl delete memcacheds.cache.example.com -n "
	for name, c := range map[string]struct {
		lost    config.Account
		owners  []*object.Meta
		refuses bool
		fix     string
	}{
		"two namespaces": {
			account, []*object.Meta{owner("shop/a"), owner("depot/b")}, true,
			deletes + "depot b && " + deletes + "shop a",
		},
		"all of a namespace":        {account, many, true, deletes + "shop --all"},
		"not all of a namespace":    {account, append(many, free), true, deletes + "shop a b c d e f g h i j"},
		"audit":                     {account, []*object.Meta{owner("trial/a")}, false, deletes + "trial a"},
		"no opt-in":                 {account, []*object.Meta{owner("plain/a")}, false, ""},
		"another account":           {config.Account{Namespace: "depot", Name: "other"}, many, false, ""},
		"a namespace with them all": {namespace, []*object.Meta{owner("depot/a")}, false, ""},
		"a namespace with only some": {
			namespace, []*object.Meta{owner("depot/a"), owner("shop/b")}, true, deletes + "shop b",
		},
	} {
		removal := protect.Removal{
			Object:     fixture.Object(fixture.Deployment, "depot/manager"),
			Policies:   policies,
			LostAccess: []protect.LostAccess{{Account: c.lost}},
		}
		got, objects := protect.Guard(removal, policies.Kind(fixture.Memcached.GroupKind()), c.owners)
		if objects != (c.fix != "") || got.Refuses != c.refuses || got.Fix != c.fix {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
