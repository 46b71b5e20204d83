package object_test

import (
	"encoding/json"
	"maps"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/test/fixture"
)

func TestPackedLabelsGiveBackWhatWasPacked(t *testing.T) {
	fixture.Check(t, func(t *rapid.T) {
		keys, values := rapid.StringMatching(`[ab./-]{1,4}`), rapid.StringMatching(`[ab]{0,2}`)
		labels := rapid.MapOf(keys, values).Draw(t, "labels")
		packed := object.PackLabels(labels)
		if got := maps.Collect(packed.All()); !maps.Equal(got, labels) || object.PackLabels(got) != packed {
			t.Fatalf("got back %q", got)
		}
		want, wantSet := labels["a"]
		if got, set := packed.Get("a"); got != want || set != wantSet {
			t.Fatalf("Get = %q, %t", got, set)
		}
	})
}

func TestEditIsAMergePatchOfOnlyWhatChanges(t *testing.T) {
	m := &object.Meta{Annotations: map[string]string{"same": "1", "old": "1", "blank": ""}}
	var edit object.Edit
	edit.Annotate(m, "same", "1")
	edit.Annotate(m, "absent", "")
	if !edit.Empty() {
		t.Fatalf("an edit that changes nothing is %+v", edit)
	}
	edit.Annotate(m, "old", "")
	edit.Annotate(m, "blank", "")
	edit.Annotate(m, "new", "2")
	edit.Finalizers = &[]string{}
	got, err := json.Marshal(edit)
	const want = `{"finalizers":[],"annotations":{"blank":null,"new":"2","old":null}}`
	if err != nil || string(got) != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}

func TestManagedFieldsShowWhoWroteWhat(t *testing.T) {
	const finalizers = `{"f:metadata":{"f:finalizers":{".":{},"v:\"b/x\"":{},"v:\"a/x\"":{}}}}`
	const reference = `{"f:metadata":{"f:ownerReferences":{".":{},"k:{\"uid\":\"u1\"}":{}}}}`
	for name, c := range map[string]struct {
		subresource, fields string
		want                object.Manager
	}{
		"spec":                      {"", `{"f:spec":{},"f:metadata":{"f:labels":{}}}`, object.Manager{Content: true}},
		"status subresource":        {"status", `{"f:status":{}}`, object.Manager{Status: true}},
		"inline status":             {"", `{"f:status":{}}`, object.Manager{Status: true}},
		"scale":                     {"scale", `{"f:spec":{"f:replicas":{}}}`, object.Manager{}},
		"finalizers":                {"", finalizers, object.Manager{Finalizers: []string{"a/x", "b/x"}}},
		"unreadable":                {"", `[`, object.Manager{}},
		"operator":                  {"", reference, object.Manager{}},
		object.ReferenceOnlyManager: {"", reference, object.Manager{References: []types.UID{"u1"}}},
	} {
		var fields metav1.FieldsV1
		if err := fields.UnmarshalJSON([]byte(c.fields)); err != nil {
			t.Fatal(err)
		}
		entry := metav1.ManagedFieldsEntry{Manager: name, Subresource: c.subresource, FieldsV1: &fields}
		from := &metav1.ObjectMeta{ManagedFields: []metav1.ManagedFieldsEntry{entry}}
		c.want.Name = name
		got := object.Trim(fixture.Memcached, from, nil).Managers
		if diff := cmp.Diff([]object.Manager{c.want}, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestOnlyFieldsThatCanBeANameAreRead(t *testing.T) {
	spec := map[string]any{"owner": "cache", "size": int64(3), "path": "../x", "blank": ""}
	child := &unstructured.Unstructured{Object: map[string]any{"spec": spec}}
	paths := []string{".spec.owner", ".spec.size", ".spec.path", ".spec.blank", ".spec.absent", ".spec.owner.deeper"}
	got := object.FieldsOf(child, paths)
	if want := map[string]string{".spec.owner": "cache"}; !maps.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestNamesStayTextInSuggestedCommands(t *testing.T) {
	plain := fixture.Object(fixture.ConfigMap, "shop/cache")
	odd := fixture.Object(fixture.ClusterRole, "it's $HOME *")
	for want, m := range map[string]*object.Meta{
		`kubectl delete -n shop configmaps/cache`:                                  plain,
		`kubectl delete 'clusterroles.rbac.authorization.k8s.io/it'"'"'s $HOME *'`: odd,
	} {
		if got := m.Command("delete"); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
