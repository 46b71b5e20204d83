package soak

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/test/harness"
)

// A cloud has the make-believe databases of one history. Unlike a [harness.Cloud]
// it has no operator at work in the background: each clean-up is a move, so the
// seed decides how long Sexton must hold things for it, and the machine does not.
type cloud struct {
	// account is what every clean-up reads. It is in the history's namespace, and no setting names it.
	account   *harness.Object
	databases map[string]bool
}

func newCloud(env *harness.Env, namespace string) *cloud {
	return &cloud{account: env.Create(harness.ConfigMap(namespace, "cloud-account")), databases: map[string]bool{}}
}

func (c *cloud) provision(owner *harness.Object) {
	if id := fieldOf(owner, databaseField); id != "" {
		c.databases[id] = true
	}
}

// cleanUp knows only what the owner says, so a restored one must have brought its IDs along.
func (c *cloud) cleanUp(ctx context.Context, operator client.Client, owner *harness.Object) error {
	id, needed := fieldOf(owner, databaseField), []*harness.Object{c.account.DeepCopy()}
	if name := fieldOf(owner, credentialsField); name != "" {
		needed = append(needed, harness.Secret(owner.GetNamespace(), name))
	}
	for _, object := range needed {
		if err := operator.Get(ctx, client.ObjectKeyFromObject(object), object); err != nil {
			return fmt.Errorf("leak: deleting the database %q: %w", id, err)
		}
	}
	delete(c.databases, id)
	return nil
}

func fieldOf(object *harness.Object, path string) string {
	value, _, _ := unstructured.NestedString(object.Object, strings.Split(path, ".")...)
	return value
}
