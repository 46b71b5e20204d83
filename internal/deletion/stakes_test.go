package deletion_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/test/fixture"
)

// A world answers the look-ups of a search. Its caches hold only what names the owner by an annotation.
type world struct {
	objects []*object.Meta
	// failing has the error with which each kind cannot be read.
	failing map[string]error
}

func (w world) Candidates(*object.Meta) []*object.Meta {
	return slices.DeleteFunc(slices.Clone(w.objects), func(m *object.Meta) bool {
		return m.Annotations[v1alpha1.OwnerKey] == ""
	})
}

func (world) CachedOwners(link.Lookups, *config.Set) link.Owners { return nil }

func (w world) List(resource *object.Resource, namespace string) ([]*object.Meta, error) {
	return slices.DeleteFunc(slices.Clone(w.objects), func(m *object.Meta) bool {
		return m.Resource.Kind != resource.Kind || namespace != "" && m.Namespace != namespace
	}), w.failing[resource.Kind]
}

func (w world) Referenced(_ *object.Meta, ref metav1.OwnerReference) (*object.Meta, error) {
	i := slices.IndexFunc(w.objects, func(m *object.Meta) bool { return m.UID == ref.UID })
	if err := w.failing[ref.Kind]; err != nil || i < 0 {
		return nil, err
	}
	return w.objects[i], nil
}

func owned(resource *object.Resource, at string, owners ...*object.Meta) *object.Meta {
	var references []metav1.OwnerReference
	for _, owner := range owners {
		references = append(references, owner.AsOwner())
	}
	return fixture.Object(resource, at, fixture.References(references...))
}

var (
	namesCache = fixture.Annotation(v1alpha1.OwnerKey, memcached.Key().String())
	password   = owned(fixture.Secret, "shop/password", memcached)
	component  = owned(fixture.Backup, "shop/component", memcached)
)

// names lists stakes in order, with a "!" after each that has to be detached.
func names(stakes []deletion.Stake) string {
	var all []string
	for _, stake := range stakes {
		name := stake.Name
		if stake.Endangered() {
			name += "!"
		}
		all = append(all, name)
	}
	return strings.Join(all, " ")
}

func TestSearchFindsTheDataThatAReleaseConcerns(t *testing.T) {
	claim := func(name string, owners ...*object.Meta) *object.Meta {
		return owned(fixture.PVC, "shop/"+name, owners...)
	}
	servers := owned(link.StatefulSets, "shop/servers", component)
	pod := owned(&object.Resource{Version: "v1", Plural: "pods", Kind: "Pod", Namespaced: true}, "shop/pod", servers)
	stranger := owned(link.StatefulSets, "shop/stranger")
	egg := owned(fixture.Backup, "shop/egg", owned(fixture.Backup, "shop/hen"))
	hen := owned(fixture.Backup, "shop/hen", egg, memcached)
	abroad := fixture.Object(link.StatefulSets, "depot/abroad", namesCache)
	role := fixture.Object(fixture.ClusterRole, "role", namesCache)
	home := owned(fixture.Namespace, "depot", role)
	account := owned(fixture.Secret, "shop/account", component)
	annotated := fixture.Object(fixture.Secret, "depot/annotated", namesCache)
	const namesClaims = "extra-dependents=pvc"

	type objects = []*object.Meta
	for name, c := range map[string]struct {
		objects  objects
		settings []string
		want     string
	}{
		"no volume":             {want: ""},
		"its own claim":         {objects: objects{volume}, want: "data! password!"},
		"through two kinds":     {objects: objects{claim("deep", servers)}, want: "deep! password!"},
		"through a cycle":       {objects: objects{hen, egg, claim("laid", egg)}, want: "laid! password!"},
		"left by a StatefulSet": {objects: objects{claim("data-servers-0")}, want: "data-servers-0 password!"},
		"its StatefulSet has gone": {
			objects: objects{claim("data-cache-db-0"), claim("data-caches-0")}, want: "data-cache-db-0 password!",
		},
		"a stranger's with a like name": {
			objects: objects{owned(link.StatefulSets, "shop/cache-2"), claim("data-cache-2-0")},
		},
		"a stranger's":          {objects: objects{stranger, claim("data-stranger-0"), claim("other", stranger)}},
		"a pod's scratch space": {objects: objects{pod, claim("scratch", pod)}},
		"its owner has gone":    {objects: objects{claim("orphan", stranger)}},
		"already being deleted": {objects: objects{fixture.With(volume, fixture.Deleted(start))}},
		"Secrets of every tie": {
			objects: objects{volume, account, annotated, owned(fixture.Secret, "shop/free")},
			want:    "data! annotated! password! account!",
		},
		"in another namespace": {
			objects: objects{abroad, owned(fixture.PVC, "depot/far", abroad)}, want: "far! password!",
		},
		"an empty Namespace": {
			objects: objects{role, home}, settings: []string{"extra-dependents=clusterroles"}, want: "depot!",
		},
		"a Namespace with a claim": {
			objects:  objects{role, home, owned(fixture.PVC, "depot/inside")},
			settings: []string{"extra-dependents=clusterroles"}, want: "depot! inside password!",
		},
		"named but not covered": {objects: objects{fixture.With(claim("named"), namesCache)}, want: "named password!"},
		"not covered, and kept": {
			objects: objects{fixture.With(claim("kept"), namesCache, fixture.Annotation(v1alpha1.KeepKey, "true"))},
			want:    "kept password!",
		},
		"asked to go": {objects: objects{volume}, settings: []string{namesClaims}, want: "data!"},
		"asked to go, but shared": {
			objects: objects{stranger, claim("shared", memcached, stranger)}, settings: []string{namesClaims},
			want: "shared! password!",
		},
		"asked to go, but kept": {
			objects:  objects{fixture.With(claim("kept"), namesCache, fixture.Annotation(v1alpha1.KeepKey, "true"))},
			settings: []string{namesClaims}, want: "kept password!",
		},
	} {
		w := world{objects: slices.Concat(objects{password, component, servers}, c.objects)}
		stakes, err := waiting(goneOperator, c.settings...).FindStakes(w, fixture.Policies(c.settings...))
		if got := names(stakes[memcached.UID]); err != nil || got != c.want {
			t.Errorf("%s: got %q and %v, want %q", name, got, err, c.want)
		}
	}
}

func TestSearchFailsIfWhatItCannotReadMayHideData(t *testing.T) {
	down := errors.New("the API is down")
	throughComponent := owned(fixture.PVC, "shop/deep", component)
	account := owned(fixture.Secret, "shop/account", component)
	for name, c := range map[string]struct {
		objects   []*object.Meta
		kind      string
		err, want error
	}{
		"claims":          {nil, "PersistentVolumeClaim", down, down},
		"a claim's owner": {[]*object.Meta{throughComponent}, "Backup", down, down},
		"a claim's foreign owner": {
			[]*object.Meta{throughComponent}, "Backup", deletion.ErrForeignKind, deletion.ErrForeignKind,
		},
		"Secrets beside a volume":  {[]*object.Meta{volume}, "Secret", down, down},
		"Secrets with no volume":   {nil, "Secret", down, nil},
		"a Secret's owner":         {[]*object.Meta{volume, account}, "Backup", down, down},
		"a Secret's foreign owner": {[]*object.Meta{volume, account}, "Backup", deletion.ErrForeignKind, nil},
		"a claim's owner, far away": {
			[]*object.Meta{owned(fixture.PVC, "depot/far", component)}, "Backup", down, nil,
		},
		"StatefulSets that fit claims": {
			[]*object.Meta{owned(fixture.PVC, "shop/data-set-0")}, "StatefulSet", down, down,
		},
	} {
		w := world{objects: c.objects, failing: map[string]error{c.kind: c.err}}
		if _, err := waiting(goneOperator).FindStakes(w, enforcing); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestNothingIsAtStakeInADeletedNamespace(t *testing.T) {
	d := waiting(goneOperator)
	d.Namespace.Deleted = start
	w := world{
		objects: []*object.Meta{volume, password},
		failing: map[string]error{"PersistentVolumeClaim": errors.ErrUnsupported},
	}
	if stakes, err := d.FindStakes(w, enforcing); len(stakes) > 0 || err != nil {
		t.Errorf("got %v and %v", stakes, err)
	}
}
