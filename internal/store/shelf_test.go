package store

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"
	"pgregory.net/rapid"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/test/fixture"
)

func configMap(name string, incarnation int, changes ...fixture.Change) *object.Meta {
	uid := types.UID(fmt.Sprintf("00000000-0000-4000-8000-%06d%06d", len(name), incarnation))
	return fixture.With(fixture.Object(fixture.ConfigMap, "shop/"+name, fixture.UID(uid), fixture.Created(time.Unix(1, 0))), changes...)
}

func TestWhatIsLookedUpByUIDStaysWhole(t *testing.T) {
	policies := fixture.Policies()
	if itemOf(configMap("plain", 1), policies).whole != nil {
		t.Error("a plain object stayed whole")
	}
	for name, change := range map[string]fixture.Change{
		"an owner":     func(m *object.Meta) { m.Resource = fixture.Memcached },
		"a link":       fixture.Label(v1alpha1.OwnerUIDKey, "uid"),
		"a pause mark": fixture.Annotation(v1alpha1.PausedKey, "true"),
		"a mistake":    fixture.Label("sexton.dev/pause", "true"),
	} {
		if itemOf(configMap("plain", 1, change), policies).whole == nil {
			t.Errorf("%s was packed", name)
		}
	}
}

func TestShelfShowsWhatATableOfWholeObjectsWould(t *testing.T) {
	owner, names := fixture.Object(fixture.Memcached, "shop/cache"), []string{"cache-a", "cache-bb", "other"}
	rules := fixture.Policies("operator=ops/manager", "dependent-names={name}-*")
	fixture.Check(t, func(t *rapid.T) {
		// told is what a listener knows.
		told := map[types.UID]*object.Meta{}
		packing := newTables(func(before, after *object.Meta) {
			if after != nil {
				told[after.UID] = after
			} else {
				delete(told, before.UID)
			}
		}, clocktesting.NewFakeClock(fixture.Now))
		packing.indexBy(fixture.Policies())
		plain := newTestStore()
		shelved, whole := shelving{packing.table(fixture.ConfigMap.GroupKind(), false)}, plain.table(fixture.ConfigMap.GroupKind(), false)
		draw := func(name string) *object.Meta {
			return configMap(name, rapid.IntRange(1, 2).Draw(t, "incarnation"), fixture.OneOf(t, "content", fixture.NoLabels, fixture.Label("app", "shop"),
				fixture.References(owner.AsOwner()), fixture.Annotation(v1alpha1.OwnerKey, owner.Key().String())))
		}
		t.Repeat(map[string]func(*rapid.T){
			"put": func(t *rapid.T) {
				m := draw(fixture.OneOf(t, "name", names...))
				shelved.Put(itemOf(m, rules))
				whole.Put(m)
			},
			"remove": func(t *rapid.T) {
				if m := plain.At(configMap(fixture.OneOf(t, "name", names...), 1).Key()); m != nil {
					shelved.remove(itemOf(m, rules))
					whole.remove(m)
				}
			},
			"list": func(t *rapid.T) {
				add, done := shelved.list()
				var objects []*object.Meta
				for _, name := range names[rapid.IntRange(0, len(names)).Draw(t, "missing"):] {
					m := draw(name)
					add(itemOf(m, rules))
					objects = append(objects, m)
				}
				done()
				whole.replace(objects)
			},
			"add a rule": func(*rapid.T) {
				packing.indexBy(rules)
				plain.indexBy(rules)
			},
			"": func(t *rapid.T) {
				byName := func(a, b *object.Meta) int { return strings.Compare(a.Name, b.Name) }
				got, want := slices.SortedFunc(slices.Values(packing.Candidates(owner)), byName), slices.SortedFunc(slices.Values(plain.Candidates(owner)), byName)
				if !reflect.DeepEqual(got, want) || !reflect.DeepEqual(told, plain.byUID) {
					t.Fatalf("candidates %v and news of %v, want %v and %v", got, told, want, plain.byUID)
				}
				for _, name := range names {
					if key := configMap(name, 1).Key(); !reflect.DeepEqual(packing.At(key), plain.At(key)) {
						t.Fatalf("%s is %+v, want %+v", key, packing.At(key), plain.At(key))
					}
				}
			},
		})
	})
}
