package link_test

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"pgregory.net/rapid"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/test/fixture"
)

var (
	longOwner = fixture.Object(fixture.Memcached, "shop/"+strings.Repeat("x", 253), fixture.UID("long"))
	everyone  = []*object.Meta{cache, reborn, sibling, region, longOwner}
)

func drawWorld(t *rapid.T) world {
	w := newWorld(fixture.OneOf(t, "setting",
		"mode=enforce",
		"mode=enforce",
		"inject-owner-references=false",
		"mode=audit",
		"workers=many",
		"collect-dependents=false",
	))
	owners := fixture.OneOf(t, "cache", [][]*object.Meta{{cache}, {cache, sibling}, {reborn}, {dying}, nil}...)
	return w.with(append(owners, region, longOwner)...)
}

// drawObject draws what a writer might send, before Sexton has seen it.
func drawObject(t *rapid.T) *object.Meta {
	m := fixture.OneOf(t, "object",
		configMap("shop/conf"),
		configMap("shop/cache-conf"),
		configMap("shop/cache-2-conf"),
		configMap("depot/conf"),
		configMap("depot/"+longOwner.Name),
		configMap("plain/conf"),
		fixture.Object(fixture.ClusterRole, "reader"),
		backupOf("cache"),
		backupOf("", twoParents),
	)
	return drawChanges(t, fixture.With(m, byOperator))
}

func drawChanges(t *rapid.T, m *object.Meta) *object.Meta {
	if fixture.Sometimes(t, "annotated") {
		owner := fixture.OneOf(t, "named owner", everyone...)
		m = fixture.With(m, fixture.Annotation(v1alpha1.OwnerKey, owner.Key().String()))
	}
	if fixture.Sometimes(t, "referencing") {
		write := fixture.OneOf(t, "reference", fixture.Controller, fixture.Malformed, (*object.Meta).AsOwner)
		m = fixture.With(m, fixture.References(write(fixture.OneOf(t, "referenced owner", everyone...))))
	}
	if fixture.Sometimes(t, "sdk") {
		m = fixture.With(m, sdkAnnotated)
	}
	return m
}

// drawStored draws an object with a past: perhaps linked, and then perhaps copied or changed behind Sexton's back.
func drawStored(t *rapid.T) *object.Meta {
	m := drawObject(t)
	if !fixture.Sometimes(t, "webhook missed") {
		m = newWorld().with(cache, region, longOwner).create(m, operator)
	}
	return fixture.With(m, fixture.OneOf(t, "since then",
		touched,
		touched,
		movedTo(m.Namespace, "copy"),
		fixture.References(),
		fixture.NoAnnotation(v1alpha1.OwnerKey),
	))
}

// drawStep passes an object through admission or the controller.
func drawStep(t *rapid.T, w world, m *object.Meta) *object.Meta {
	switch fixture.OneOf(t, "step", "create", "update", "reconcile") {
	case "create":
		return w.create(m, fixture.OneOf(t, "creator", operator, person))
	case "update":
		return w.update(fixture.With(m, fixture.Label("touched", "false")), m)
	}
	return w.reconcile(m)
}

func TestSextonWritesOnlyLegalPlainReferencesAndValidLabels(t *testing.T) {
	fixture.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		before := drawStored(t)
		after := drawStep(t, w, before)
		for _, ref := range after.References {
			unchanged := func(had metav1.OwnerReference) bool { return reflect.DeepEqual(had, ref) }
			if slices.ContainsFunc(before.References, unchanged) {
				continue
			}
			i := slices.IndexFunc(w.owners, func(o link.Owner) bool { return o.UID == ref.UID })
			if i < 0 || w.owners[i].Namespace != "" && w.owners[i].Namespace != after.Namespace {
				t.Fatalf("Kubernetes would delete %s at once, or never, for %+v", after, ref)
			}
			want := w.owners[i].AsOwner()
			if had, repaired := before.ReferenceTo(ref.UID); repaired {
				want.Controller, want.BlockOwnerDeletion = had.Controller, had.BlockOwnerDeletion
			}
			if !reflect.DeepEqual(ref, want) {
				t.Fatalf("wrote %+v, want %+v", ref, want)
			}
		}
		if errs := metavalidation.ValidateLabels(maps.Collect(after.Labels.All()), nil); len(errs) > 0 {
			t.Fatal(errs)
		}
	})
}

func TestKeptObjectIsNeverLinkedOrRepaired(t *testing.T) {
	fixture.Check(t, func(t *rapid.T) {
		before := fixture.With(drawStored(t), kept)
		after := drawStep(t, drawWorld(t), before)
		if len(link.Of(after)) > 0 {
			t.Fatalf("got %s", summary(after))
		}
		for _, ref := range after.References {
			if had, _ := before.ReferenceTo(ref.UID); !reflect.DeepEqual(had, ref) {
				t.Fatalf("wrote %+v", ref)
			}
		}
	})
}

func TestControllerSettlesAndAdmissionThenAgrees(t *testing.T) {
	fixture.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		settled := w.reconcile(w.reconcile(drawStored(t)))
		if again := w.decide(settled, nil).Edit; !again.Empty() {
			t.Fatalf("%s turns into %s", summary(settled), summary(w.reconcile(settled)))
		}
		if written := w.update(settled, settled); summary(written) != summary(settled) {
			t.Fatalf("writing it back turns %s into %s", summary(settled), summary(written))
		}
	})
}

func TestWhatAdmissionLinksNeedsNoSecondWrite(t *testing.T) {
	fixture.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		stored := w.create(drawObject(t), operator)
		if !w.decide(stored, nil).Edit.Empty() {
			t.Fatalf("the controller turns %s into %s", summary(stored), summary(w.reconcile(stored)))
		}
	})
}

func TestWriterWhoMayNotDeleteIsNeverMadeToChangeReferences(t *testing.T) {
	fixture.Check(t, func(t *rapid.T) {
		w := newWorld()
		desired := drawObject(t)
		stored := w.create(desired, operator)
		change := fixture.OneOf(t, "change", touched, kept, fixture.NoAnnotation(v1alpha1.OwnerKey), annotated)
		written := fixture.With(fixture.OneOf(t, "basis", desired, stored), change)
		if !written.Resource.Namespaced && written.Annotations[v1alpha1.KeepKey] != "" {
			return // Its illegal reference does no harm, so once it is kept it gets what its operator writes.
		}
		if got := w.restricted().update(stored, written); !sameReferences(got, stored) {
			t.Fatalf("references %+v became %+v", stored.References, got.References)
		}
	})
}
