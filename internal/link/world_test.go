package link_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/test/fixture"
)

const (
	operator = "system:serviceaccount:ops:manager"
	person   = "admin"
)

// What summary says of the two most common links.
const (
	linkedByAnnotation = "reference link to cache by annotation, references cache"
	linkedByRule       = "reference link to cache by rule, references cache"
)

var (
	withStatus = fixture.Managed(object.Manager{Name: "memcached-operator", Status: true})

	cache    = fixture.Object(fixture.Memcached, "shop/cache", withStatus)
	reborn   = fixture.With(cache, fixture.UID("reborn"))
	sibling  = fixture.Object(fixture.Memcached, "shop/cache-2", withStatus)
	region   = fixture.Object(fixture.Region, "north")
	deletion = fixture.Deleted(fixture.Now.Add(-time.Minute))
	dying    = fixture.With(cache, deletion)

	annotated  = fixture.Annotation(v1alpha1.OwnerKey, "Memcached.cache.example.com/shop/cache")
	kept       = fixture.Annotation(v1alpha1.KeepKey, "true")
	byOperator = writtenBy("memcached-operator")
	touched    = fixture.Label("touched", "true")
	twoParents = fixture.Fields(map[string]string{".spec.cache": "cache", ".spec.region": "north"})
)

// writtenBy adds a field manager that wrote the object's content.
func writtenBy(manager string) fixture.Change {
	return fixture.Managed(object.Manager{Name: manager, Content: true})
}

func controlledBy(owner *object.Meta) fixture.Change {
	return fixture.References(fixture.Controller(owner))
}

func sdkAnnotated(m *object.Meta) {
	fixture.Annotation("operator-sdk/primary-resource", "shop/cache")(m)
	fixture.Annotation("operator-sdk/primary-resource-type", "Memcached.cache.example.com")(m)
}

func configMap(at string, changes ...fixture.Change) *object.Meta {
	return fixture.Object(fixture.ConfigMap, at, changes...)
}

func backupOf(owner string, changes ...fixture.Change) *object.Meta {
	backup := fixture.Object(fixture.Backup, "shop/nightly", fixture.Fields(map[string]string{".spec.cache": owner}))
	return fixture.With(backup, changes...)
}

// A world is the settings and the owners among which an object is judged.
type world struct {
	policies *config.Set
	owners   link.Owners
	// mayNotDelete restricts every writer.
	mayNotDelete bool
}

// newWorld holds cache and region. Memcacheds have the rule {name}-*, and then settings.
func newWorld(settings ...string) world {
	base := []string{"operator=ops/manager", "dependent-names={name}-*", "extra-dependents=clusterroles"}
	const ownedBy = "owned-by=memcacheds.cache.example.com=.spec.cache, regions.geo.example.com=.spec.region"
	policies := fixture.Cluster(config.Options{},
		fixture.Enforced(fixture.Memcached, append(base, settings...)...),
		fixture.Enforced(fixture.Region),
		fixture.Definition(fixture.Backup, ownedBy),
	)
	return world{policies: policies}.with(cache, region)
}

// with is the world with only these owners.
func (w world) with(owners ...*object.Meta) world {
	w.owners = nil
	for _, owner := range owners {
		w.owners = append(w.owners, link.Owner{Meta: owner, Orphaning: config.Orphaning(owner)})
	}
	return w
}

func (w world) restricted() world {
	w.mayNotDelete = true
	return w
}

// decide finds only the owners that LookupsFor asks for, and asks for the right
// to delete only if the verdict needs it, as admission does.
func (w world) decide(m *object.Meta, write *link.Write) link.Verdict {
	wanted := link.LookupsFor(m, write, w.policies)
	in := link.Input{Object: m, Policies: w.policies, Write: write}
	for _, owner := range w.owners {
		if isWanted(owner, wanted) {
			in.Owners = append(in.Owners, owner)
		}
	}
	verdict := link.Decide(in)
	if write != nil && w.mayNotDelete && verdict.NeedsDeleteRight {
		write.Restricted = true
		return link.Decide(in)
	}
	return verdict
}

func isWanted(owner link.Owner, wanted link.Lookups) bool {
	key := owner.Key()
	hinted := func(hint link.OwnerHint) bool { return hint.Owner == key }
	linkedTo := func(l link.Link) bool { return l.Owner == owner.UID || l.Key == key.Digest() }
	referenced := func(ref metav1.OwnerReference) bool { return ref.UID == owner.UID }
	return slices.ContainsFunc(wanted.Hints, hinted) ||
		slices.ContainsFunc(wanted.Links, linkedTo) ||
		slices.ContainsFunc(wanted.References, referenced) ||
		slices.Contains(wanted.StatefulSets, key)
}

// create, update and reconcile return the object as it is stored afterwards.
func (w world) create(m *object.Meta, by string) *object.Meta {
	return fixture.With(m, fixture.Edited(w.decide(m, &link.Write{Username: by}).Edit))
}

func (w world) update(old, m *object.Meta) *object.Meta {
	return fixture.With(m, fixture.Edited(w.decide(m, &link.Write{Old: old, Username: operator}).Edit))
}

func (w world) reconcile(m *object.Meta) *object.Meta {
	return fixture.With(m, fixture.Edited(w.decide(m, nil).Edit))
}

// summary tells of an object's links and references, and of its unlinked mark.
func summary(m *object.Meta) string {
	var parts []string
	short := strings.NewReplacer("memcacheds-shop-", "", "regions-", "").Replace
	for _, l := range link.Of(m) {
		evidence := cmp.Or(l.Evidence, "itself")
		parts = append(parts, fmt.Sprintf("%s link to %s by %s", l.Form, short(string(l.Owner)), evidence))
	}
	if len(parts) == 0 && link.Marked(m) {
		parts = append(parts, "foreign labels")
	}
	for _, ref := range m.References {
		parts = append(parts, "references "+short(string(ref.UID)))
	}
	if mark := m.Annotations[v1alpha1.UnlinkedKey]; mark != "" {
		parts = append(parts, mark)
	}
	return cmp.Or(strings.Join(parts, ", "), "nothing")
}

func expect(t *testing.T, what string, m *object.Meta, want string) {
	t.Helper()
	if got := summary(m); got != want {
		t.Errorf("%s:\n got %s\nwant %s", what, got, want)
	}
}

func expectReport(t *testing.T, w world, m *object.Meta, want v1alpha1.Reason, text string) {
	t.Helper()
	verdict := w.decide(m, nil)
	reported := slices.ContainsFunc(verdict.Reports, func(r link.Report) bool {
		return r.Reason == want && strings.Contains(r.String(), text)
	})
	if !verdict.Edit.Empty() || !reported {
		t.Errorf("%s: got %+v, want only a report %q with %q", m, verdict, want, text)
	}
}

func linked(at string, changes ...fixture.Change) *object.Meta {
	return newWorld().create(configMap(at, changes...), operator)
}

func movedTo(namespace, name string) fixture.Change {
	return func(m *object.Meta) {
		m.Namespace = namespace
		m.Name = name
		m.UID = "copy"
	}
}
