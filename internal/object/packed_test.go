package object_test

import (
	"reflect"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/test/fixture"
)

func plain(changes ...fixture.Change) *object.Meta {
	created := time.Unix(fixture.Now.Unix(), 0)
	return fixture.With(fixture.Object(fixture.ConfigMap, "shop/settings", fixture.UID("97667f42-0000-4ed1-8deb-3084c2db2f45"), fixture.Created(created),
		fixture.Label("app", "shop"), fixture.Label("empty", ""), fixture.Annotation("argocd.argoproj.io/tracking-id", "shop:/ConfigMap:shop/settings"),
		fixture.Managed(object.Manager{Name: "helm", Wrote: created.Add(time.Hour), Content: true})), changes...)
}

func TestOnlyAPlainObjectIsPacked(t *testing.T) {
	if _, packed := object.Pack(plain()); !packed {
		t.Error("a plain object was not packed")
	}
	for name, change := range map[string]fixture.Change{
		"a finalizer": fixture.Finalizers("example.com/f"),
		"a reference": fixture.References(metav1.OwnerReference{UID: "owner"}),
		"a deletion":  fixture.Deleted(fixture.Now),
		"another UID": fixture.UID("97667F42-0000-4ED1-8DEB-3084C2DB2F45"),
		"a separator": fixture.Annotation("helm.sh/resource-policy", "b\x00c"),
	} {
		if _, packed := object.Pack(plain(change)); packed {
			t.Errorf("an object with %s was packed", name)
		}
	}
}

func TestPackingLosesNothing(t *testing.T) {
	fixture.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching("[a-c\x00]{0,3}")
		m := plain(fixture.Annotation("helm.sh/resource-policy", text.Draw(t, "value")), fixture.Label("b", text.Draw(t, "label")),
			fixture.Managed(object.Manager{Name: text.Draw(t, "manager"), Wrote: time.Unix(rapid.Int64().Draw(t, "wrote"), 0), Applies: true}))
		if packed, ok := object.Pack(m); ok && !reflect.DeepEqual(packed.Unpack(), m) {
			t.Fatalf("%+v came back as %+v", m, packed.Unpack())
		}
	})
}
