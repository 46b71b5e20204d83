package store

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	clocktesting "k8s.io/utils/clock/testing"
	"pgregory.net/rapid"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/test/fixture"
)

var (
	rule       = []string{"operator=ops/manager", "dependent-names={name}-*"}
	configMaps = []*object.Resource{fixture.ConfigMap}
	cacheOwner = fixture.Object(fixture.Memcached, "shop/cache")
)

// watchedTable is a table that keeps only objects with evidence, after an empty first list.
func watchedTable(s *Tables, resource *object.Resource) *table {
	t := s.tableToWatch(resource.GroupKind(), role{selective: true}, func(*table, error) {})
	t.beginList()
	t.replace(nil)
	return t
}

func (s scope) covers(m *object.Meta) bool {
	return (s.namespace == "" || s.namespace == m.Namespace) && (s.name == "" || s.name == m.Name)
}

// answerRequests runs one relist on a cluster with these objects, and returns what was listed.
func answerRequests(t *table, objects ...*object.Meta) []scope {
	l := t.beginRelist()
	if l == nil {
		return nil
	}
	for _, m := range objects {
		if slices.ContainsFunc(l.scopes(), func(s scope) bool { return s.covers(m) }) {
			t.offer(l, m)
		}
	}
	t.endListing(l)
	return l.scopes()
}

func TestOnlyObjectsWithEvidenceAreHeld(t *testing.T) {
	deployment := fixture.References(fixture.Object(fixture.Deployment, "shop/web").AsOwner())
	unknownOwner := fixture.Object(fixture.Memcached, "plain/new")
	wrongKind := metav1.OwnerReference{APIVersion: "v1", Kind: "Other", UID: cacheOwner.UID}
	configMap := func(at string, changes ...fixture.Change) *object.Meta {
		return fixture.Object(fixture.ConfigMap, at, changes...)
	}
	for want, objects := range map[bool]map[string]*object.Meta{
		true: {
			"the rule, with an owner": configMap("shop/cache-settings"),
			"a need":                  configMap("shop/credentials"),
			"a chain":                 configMap("shop/x", deployment),
			"a reference":             configMap("plain/x", fixture.References(unknownOwner.AsOwner())),
			"a malformed reference":   configMap("plain/x", fixture.References(fixture.Malformed(unknownOwner))),
			"only the right UID":      configMap("plain/x", fixture.References(wrongKind)),
			"an owner annotation":     configMap("plain/x", fixture.Annotation(v1alpha1.OwnerKey, "A.b/c")),
			"a link":                  configMap("plain/x", fixture.Label(v1alpha1.OwnerUIDKey, "uid")),
			"a pause mark":            configMap("plain/x", fixture.Annotation(v1alpha1.PausedKey, "true")),
			"an unknown key":          configMap("plain/x", fixture.Label("sexton.dev/pause", "true")),
			"Sexton's finalizer":      configMap("plain/x", fixture.Finalizers(v1alpha1.NeededFinalizer)),
			"a deletion":              configMap("plain/x", fixture.Deleted(fixture.Now)),
			"a StatefulSet":           fixture.Object(link.StatefulSets, "shop/x"),
		},
		false: {
			"nothing":                      configMap("shop/x"),
			"the rule, without an owner":   configMap("shop/other-settings"),
			"another's finalizer":          configMap("shop/x", fixture.Finalizers("example.com/f")),
			"a chain that is not opted in": configMap("plain/x", deployment),
		},
	} {
		for name, m := range objects {
			s := newTestTables(append([]string{"needs=configmaps=credentials"}, rule...)...)
			ownerTable(s).put(cacheOwner)
			watchedTable(s, m.Resource).put(m)
			if held := s.At(m.Key()) != nil; held != want {
				t.Errorf("an object with %s: held %t", name, held)
			}
		}
	}
}

func TestSkippedObjectIsListedAgainOnceItMatters(t *testing.T) {
	named := fixture.Object(fixture.ConfigMap, "shop/cache-settings")
	chained := fixture.Object(fixture.ConfigMap, "plain/x", fixture.References(named.AsOwner()))
	addOwner := func(c *Cache) { ownerTable(c.Tables).put(cacheOwner) }
	addRecord := func(c *Cache) {
		spec := v1alpha1.CleanupSpec{Owner: cacheOwner.Identity(), CRD: fixture.Memcached.String()}
		c.records.put(&v1alpha1.Cleanup{Spec: spec})
	}
	addRule := func(c *Cache) {
		addOwner(c)
		c.use(fixture.Policies(rule...))
	}
	optIn := func(c *Cache) {
		c.use(fixture.Policies().WithNamespace(config.Namespace{Name: "plain", Mode: config.Audit}), "plain")
	}
	for name, c := range map[string]struct {
		settings []string
		skipped  *object.Meta
		change   func(*Cache)
		want     scope
	}{
		"a new owner":  {rule, named, addOwner, scope{namespace: "shop"}},
		"a record":     {rule, named, addRecord, scope{namespace: "shop"}},
		"a need":       {[]string{"needs=configmaps={name}-settings"}, named, addOwner, scope{"shop", named.Name}},
		"a new rule":   {nil, named, addRule, scope{}},
		"a new opt-in": {nil, chained, optIn, scope{namespace: "plain"}},
	} {
		cache := newCache(nil, clocktesting.NewFakeClock(fixture.Now))
		cache.use(fixture.Policies(c.settings...))
		table := watchedTable(cache.Tables, fixture.ConfigMap)
		table.put(c.skipped)

		c.change(cache)
		cache.newHealth(t.Context(), name).show("7")

		if len(cache.NotSynced(configMaps)) == 0 || len(cache.unshown) == 0 {
			t.Errorf("%s: NotSynced or the version claims that the view is complete", name)
		}
		if got := answerRequests(table, c.skipped); !slices.Equal(got, []scope{c.want}) {
			t.Errorf("%s: listed %v, want %v", name, got, c.want)
		}
		if cache.At(c.skipped.Key()) == nil || len(cache.NotSynced(configMaps))+len(cache.unshown) > 0 {
			t.Errorf("%s: the view is not complete after the relist", name)
		}
	}
}

func TestRelistIsMadeAndAwaitedOnlyWhereItMatters(t *testing.T) {
	s := newTestTables(rule...)
	table := watchedTable(s, fixture.ConfigMap)
	table.put(fixture.Object(fixture.ConfigMap, "shop/cache-settings"))
	elsewhere := fixture.Object(fixture.Memcached, "depot/cache")

	ownerTable(s).put(elsewhere)
	s.use(fixture.Policies(append([]string{"release-after=1h"}, rule...)...))
	if got := answerRequests(table); got != nil {
		t.Errorf("an owner that nothing names, and a new deadline, had %v listed", got)
	}

	ownerTable(s).put(cacheOwner)
	for owner, want := range map[*object.Meta]int{
		cacheOwner: 1,
		elsewhere:  0,
		fixture.Object(fixture.Backup, "shop/cache"): 0,
	} {
		if got := s.NotSyncedFor(owner, configMaps); len(got) != want {
			t.Errorf("%s waits for %v", owner, got)
		}
	}
}

// A laggingCluster has ConfigMaps, a watch on them that lags, and relists that take several steps.
type laggingCluster struct {
	*Tables
	table *table
	// whole is a cache that skips nothing, and is never behind.
	whole   *Tables
	objects map[string]*object.Meta
	version int
	// events are those that the watch has yet to bring.
	events []func()
	// relist is the one that has begun, and unread is the rest of what it has listed.
	relist *listing
	unread []*object.Meta
	// deleted has the objects that have gone.
	deleted sets.Set[types.UID]
}

func (c *laggingCluster) wholeTable() *table { return c.whole.tableToFill(c.table.kind, false) }

func (c *laggingCluster) write(t *rapid.T) {
	c.version++
	name := fixture.OneOf(t, "name", "cache-a", "cache-b", "other")
	evidence := fixture.OneOf(t, "evidence", fixture.NoLabels, fixture.References(cacheOwner.AsOwner()))
	m := fixture.Object(fixture.ConfigMap, "shop/"+name, evidence, fixture.UID(types.UID(fmt.Sprint(c.version))))
	m.ResourceVersion = strconv.Itoa(c.version)
	last := c.objects[name]
	if last != nil {
		m.UID = last.UID
	}
	if last != nil && rapid.Bool().Draw(t, "delete") {
		delete(c.objects, name)
		c.deleted.Insert(m.UID)
		c.wholeTable().remove(m)
		c.events = append(c.events, func() { c.table.remove(m) })
		return
	}
	c.objects[name] = m
	c.wholeTable().put(m)
	c.events = append(c.events, func() { c.table.put(m) })
}

func (c *laggingCluster) list() []*object.Meta {
	var objects []*object.Meta
	for _, name := range slices.Sorted(maps.Keys(c.objects)) {
		objects = append(objects, c.objects[name])
	}
	return objects
}

func (c *laggingCluster) deliver(*rapid.T) {
	if len(c.events) > 0 {
		c.events[0]()
		c.events = c.events[1:]
	}
}

func (c *laggingCluster) breakWatch(*rapid.T) {
	c.events = nil
	accept := c.table.beginList()
	c.table.replace(slices.DeleteFunc(c.list(), func(m *object.Meta) bool { return !accept(m) }))
}

func (c *laggingCluster) stepRelist(*rapid.T) {
	switch {
	case c.relist == nil:
		c.relist = c.table.beginRelist()
		c.unread = c.list()
	case len(c.unread) > 0:
		c.table.offer(c.relist, c.unread[0])
		c.unread = c.unread[1:]
	default:
		c.table.endListing(c.relist)
		c.relist = nil
	}
}

func TestSyncedCacheLacksNoCandidateAndInventsNoDeletion(t *testing.T) {
	fixture.Check(t, func(t *rapid.T) {
		c := &laggingCluster{
			Tables:  newTestTables(),
			whole:   newTestTables(),
			objects: map[string]*object.Meta{},
			deleted: sets.New[types.UID](),
		}
		c.table = watchedTable(c.Tables, fixture.ConfigMap)
		c.changed = func(before, after *object.Meta) {
			if after == nil && !c.deleted.Has(before.UID) {
				t.Fatalf("%s was reported as deleted", before)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"write":           c.write,
			"deliver":         c.deliver,
			"break the watch": c.breakWatch,
			"relist":          c.stepRelist,
			"add the owner":   func(*rapid.T) { ownerTable(c.Tables).put(cacheOwner) },
			"change the rule": func(t *rapid.T) {
				policies := fixture.Policies(fixture.OneOf(t, "settings", rule, nil)...)
				c.use(policies)
				c.whole.use(policies)
			},
			"": func(t *rapid.T) {
				_, _, known := c.Watched(cacheOwner.UID)
				if !known || len(c.events) > 0 || len(c.NotSyncedFor(cacheOwner, configMaps)) > 0 {
					return
				}
				got, want := c.Candidates(cacheOwner), c.whole.Candidates(cacheOwner)
				if !sets.New(got...).Equal(sets.New(want...)) {
					t.Fatalf("candidates %v, want %v", got, want)
				}
			},
		})
	})
}

func TestOptInThatABuildFindsBeforeItIsAnnouncedCountsAsAChange(t *testing.T) {
	s := New(nil, config.Options{}, clocktesting.NewFakeClock(fixture.Now)).Settings
	previous := s.Policies()
	s.namespaces.put(config.Namespace{Name: "shop", Mode: config.Enforce})
	s.namespacesChanged = nil
	s.kindsChanged = true

	if _, changed := s.build(previous); !slices.Equal(changed, []string{"shop"}) {
		t.Errorf("the changed namespaces are %q", changed)
	}
}
