package link_test

import (
	"testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/test/fixture"
)

func TestClaimIsLinkedByRuleUnlessSomebodyElsesStatefulSetFitsIt(t *testing.T) {
	const linked = "reference link to cache by rule, references cache"
	claims := &object.Resource{Version: "v1", Plural: "persistentvolumeclaims", Kind: "PersistentVolumeClaim", Namespaced: true}
	claim := fixture.Object(claims, "shop/data-cache-hot-0", fixture.Managed(object.Manager{Name: "kube-controller-manager", Content: true}))
	set := func(name string, changes ...fixture.Change) *object.Meta {
		return fixture.Object(link.StatefulSets, "shop/"+name, changes...)
	}
	w := newWorld("dependent-names={name}-*, data-{name}-*", "extra-dependents=persistentvolumeclaims")
	linkedEarlier := w.reconcile(claim)

	for name, c := range map[string]struct {
		set  *object.Meta
		want string
	}{
		"referenced by the operator": {set("cache-hot", fixture.References(fixture.Controller(cache))), linked},
		"the operator's by rule":     {set("cache-hot", byOperator), linked},
		"one that does not fit":      {set("cache"), linked},
		"a user's":                   {set("cache-hot"), "nothing"},
		"a user's, by another split": {set("hot"), "nothing"},
		"another owner's":            {set("cache-hot", fixture.References(fixture.Controller(sibling))), "nothing"},
	} {
		w := w.with(cache, c.set)
		expect(t, name+", in admission", w.create(claim, "system:kube-controller-manager"), c.want)
		expect(t, name+", in the controller", w.reconcile(claim), c.want)
		expect(t, name+", linked earlier", w.reconcile(linkedEarlier), c.want)
		if ownership, _ := link.OwnershipOf(claim, link.Owner{Meta: dying}, w.owners, w.policies); (ownership.Against == v1alpha1.ReasonCreatorUnknown) != (c.want != linked) {
			t.Errorf("%s, at deletion: %+v", name, ownership)
		}
	}
}
