package protect_test

import (
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/test/fixture"
)

const finalizer = "cache.example.com/cleanup"

var (
	manager = config.Account{Namespace: "depot", Name: "manager"}
	release = &object.App{Tool: object.Helm, Namespace: "shop", Name: "cache"}

	finalized = fixture.Finalizers(finalizer)
	deleted   = fixture.Deleted(fixture.Now)
)

// operators are the declared ones, with some parts of manager's.
type operators struct{ parts []object.Key }

func (operators) AccountsOf(_ *object.Meta, p *config.Policy) []config.Account { return p.Operators }
func (operators) HasSynced() bool                                              { return true }

func (o operators) All() []*operator.Known {
	return []*operator.Known{{Account: manager, Parts: o.parts}}
}

func (o operators) WithPart(key object.Key) []*operator.Known {
	if slices.Contains(o.parts, key) {
		return o.All()
	}
	return nil
}

// newCluster has an opted-in Memcached, whose operator is manager, and a Backup that is not opted in.
func newCluster(settings []string, objects ...*object.Meta) protect.Cluster {
	policies := fixture.Cluster(config.Options{},
		fixture.Enforced(fixture.Memcached, append([]string{"operator=" + manager.String()}, settings...)...),
		fixture.Definition(fixture.Backup))
	return protect.Cluster{
		Policies:  policies,
		Objects:   protect.NewListed(policies, objects...),
		Operators: operators{},
		Now:       fixture.Now,
	}
}

// deleteNamespace deletes it at fixture.Now, and moves the present to some time after that.
func deleteNamespace(c protect.Cluster, name, mark string, after time.Duration) (protect.Cluster, config.Namespace) {
	namespace := c.Policies.Namespace(name)
	namespace.Deleted = fixture.Now
	namespace.Teardown = mark
	c.Policies = c.Policies.WithNamespace(namespace)
	c.Now = fixture.Now.Add(after)
	return c, namespace
}

func memcached(at string, changes ...fixture.Change) *object.Meta {
	return fixture.Object(fixture.Memcached, at, append([]fixture.Change{finalized}, changes...)...)
}

func naming(objects ...*object.Meta) fixture.Change {
	return func(m *object.Meta) {
		for _, named := range objects {
			mention := object.Mention{Kind: named.Resource.Kind, Namespace: named.Namespace, Name: named.Name}
			m.Mentions = append(slices.Clip(m.Mentions), mention)
		}
	}
}

func inApp(app *object.App) fixture.Change { return func(m *object.Meta) { m.App = app } }

// targetOf gives a workload the account of its own name.
func targetOf(t *testing.T, c protect.Cluster, m *object.Meta) protect.Target {
	t.Helper()
	whole := unstructured.Unstructured{Object: map[string]any{
		"spec": map[string]any{"template": map[string]any{"spec": map[string]any{"serviceAccountName": m.Name}}},
	}}
	manifest, err := whole.MarshalJSON()
	if err != nil {
		t.Fatal(err)
	}
	target, err := c.TargetOf(m, manifest)
	if err != nil {
		t.Fatal(err)
	}
	return target
}
