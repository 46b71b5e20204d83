package e2e

import (
	"slices"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// withBothLinks tells a story twice, in shops that have the rule childrenByName:
// one that links by reference where it can, and one that links by label only.
func withBothLinks(
	t *testing.T,
	open func(*testing.T) *harness.Env,
	story func(*testing.T, memcachedShop),
	options ...harness.KindOption,
) {
	t.Parallel()
	for name, references := range map[string]string{"reference links": "true", "label links": "false"} {
		t.Run(name, func(t *testing.T) {
			links := []harness.KindOption{childrenByName, harness.Set("inject-owner-references", references)}
			story(t, openShop(open(t), append(links, options...)...))
		})
	}
}

// families are owners with one dependent each. The same index holds an owner and its dependent.
type families struct {
	owners, children []*harness.Object
}

func (f *families) add(owner, child *harness.Object) {
	f.owners, f.children = append(f.owners, owner), append(f.children, child)
}

func (f *families) all() []*harness.Object {
	return slices.Concat(f.owners, f.children)
}

// linkedFamilies has a family for each evidence on which Sexton makes a link. The
// owners are apart, so that one's witness cannot vouch for another's dependents.
// Their names begin with prefix, which holds no dash.
func (s memcachedShop) linkedFamilies(prefix string, newOwner func(string, ...harness.Edit) *harness.Object) *families {
	elsewhere := s.Namespace(prefix + "-elsewhere")
	f := &families{}
	owner := newOwner(prefix+"ruled", withSpec)
	f.add(owner, s.child(owner.GetName()+"-child"))
	owner = newOwner(prefix + "named")
	f.add(owner, s.Create(harness.Secret(s.namespace, "child-of-"+owner.GetName(), harness.NamesOwner(owner))))
	owner = newOwner(prefix + "abroad")
	f.add(owner, s.Create(harness.ConfigMap(elsewhere, "child-of-"+owner.GetName(), harness.NamesOwner(owner))))
	owner = newOwner(prefix + "sdk")
	f.add(owner, s.operator.Create(harness.Secret(elsewhere, owner.GetName()+"-child", harness.SDKOwner(owner))))
	return f
}

// everyFamily adds those in which the operator wrote a reference, correct or not.
func (s memcachedShop) everyFamily(prefix string, newOwner func(string, ...harness.Edit) *harness.Object) *families {
	f := s.linkedFamilies(prefix, newOwner)
	owner := newOwner(prefix + "referenced")
	f.add(owner, s.child(owner.GetName()+"-child", harness.OwnedBy(owner)))
	owner = newOwner(prefix + "misowned")
	f.add(owner, s.child(owner.GetName()+"-child", harness.MisownedBy(owner)))
	return f
}

// awaitLinks waits until each dependent is tied to its owner, with a witness where only a label does that.
func (s memcachedShop) awaitLinks(f *families) {
	for i, owner := range f.owners {
		// Where references must not change, a malformed one stays as it is.
		referenced := func(child *harness.Object) bool {
			return slices.ContainsFunc(child.GetOwnerReferences(), func(r metav1.OwnerReference) bool {
				return r.UID == owner.GetUID()
			})
		}
		f.children[i] = s.Await(f.children[i], "is tied to "+harness.Describe(owner), func(child *harness.Object) bool {
			return harness.Linked(child, owner) || referenced(child)
		})
		if !referenced(f.children[i]) {
			s.AwaitWitness(owner)
		}
	}
}

func (s memcachedShop) deleteEach(objects []*harness.Object, options ...client.DeleteOption) {
	for _, object := range objects {
		s.Delete(object, options...)
	}
}

func (s memcachedShop) awaitFreeOfSexton(objects ...*harness.Object) {
	for _, object := range objects {
		s.Await(object, "is free of Sexton", freeOfSexton)
	}
}

// witnesses returns those in the shop's namespace.
func (s memcachedShop) witnesses() []harness.Object {
	return s.List(harness.Build(&coordinationv1.Lease{}, s.namespace, ""), client.HasLabels{v1alpha1.WitnessKey})
}

func (s memcachedShop) awaitNoWitness() {
	s.Eventually("no witness is left", func() bool { return len(s.witnesses()) == 0 })
}

// awaitReport returns what the owner's record, or an Event, says about a dependent that Sexton leaves.
func (s memcachedShop) awaitReport(owner, dependent *harness.Object) string {
	var report string
	s.Eventually(harness.Describe(dependent)+" is reported", func() bool {
		if record := s.Record(owner); record != nil {
			report = harness.DependentIn(record, dependent).Message
		}
		events := append(s.Events(owner), s.Events(dependent)...)
		namesIt := func(e eventsv1.Event) bool { return strings.Contains(e.Note, dependent.GetName()) }
		if i := slices.IndexFunc(events, namesIt); i >= 0 {
			report = events[i].Note
		}
		return report != ""
	})
	return report
}

// asExported is the object as a backup or `kubectl get -o yaml` hands it back for creation.
func asExported(object *harness.Object, edits ...harness.Edit) *harness.Object {
	object = object.DeepCopy()
	object.SetUID("")
	object.SetResourceVersion("")
	object.SetManagedFields(nil)
	for _, edit := range edits {
		edit(object)
	}
	return object
}

// withSpec is for an owner whose field managers matter: Kubernetes tracks none on an object that began empty.
var withSpec = harness.Field("spec.size", int64(1))

func withoutReferences(object *harness.Object) { object.SetOwnerReferences(nil) }

func withoutFinalizers(object *harness.Object) { object.SetFinalizers(nil) }

func movedTo(namespace, name string) harness.Edit {
	return func(object *harness.Object) {
		object.SetNamespace(namespace)
		object.SetName(name)
	}
}
