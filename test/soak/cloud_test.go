package soak

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/test/harness"
	"sexton.dev/sexton/test/soak/model"
)

// cloudAccount is what every clean-up reads. It is in the owner's namespace, and nothing names it.
func cloudAccount(namespace string) *harness.Object {
	return harness.ConfigMap(namespace, "cloud-account")
}

// A cloud has the make-believe databases of one history. Unlike a [harness.Cloud]
// it has no operator at work in the background: each clean-up is a move, so the
// seed decides how long Sexton must hold things for it, and the machine does not.
type cloud struct {
	account   *harness.Object
	databases map[string]bool
}

func newCloud(env *harness.Env, namespace string) *cloud {
	return &cloud{account: env.Create(cloudAccount(namespace)), databases: map[string]bool{}}
}

func (c *cloud) provision(owner *harness.Object) {
	if id := fieldOf(owner, databaseField); id != "" {
		c.databases[id] = true
	}
}

// cleanUp knows only what the owner says, so a restored one must have brought its IDs along.
func (c *cloud) cleanUp(ctx context.Context, operator client.Client, owner *harness.Object) error {
	id := fieldOf(owner, databaseField)
	missing, err := missingFor(ctx, operator, owner)
	if err != nil {
		return err
	}
	if len(missing) > 0 {
		return fmt.Errorf("leak: deleting the database %q takes %v, which has gone", id, missing)
	}
	delete(c.databases, id)
	return nil
}

// missingFor names what an owner's clean-up needs, and cannot read any more.
func missingFor(ctx context.Context, api client.Client, owner *harness.Object) (missing []string, err error) {
	for _, object := range append(credentialsOf(owner), cloudAccount(owner.GetNamespace())) {
		err := api.Get(ctx, client.ObjectKeyFromObject(object), object)
		if apierrors.IsNotFound(err) {
			missing = append(missing, object.GetName())
		} else if err != nil {
			return nil, err
		}
	}
	return missing, nil
}

// credentialsOf reads a spec as the operator would.
func credentialsOf(owner *harness.Object) (named []*harness.Object) {
	for _, field := range model.Fields {
		content := &harness.Object{Object: owner.Object}
		path := "spec." + string(field)
		if list, inItem, isList := strings.Cut(path, "[*]."); isList {
			items, _, _ := unstructured.NestedSlice(owner.Object, strings.Split(list, ".")...)
			if len(items) == 0 {
				continue
			}
			content.Object, _ = items[len(items)-1].(map[string]any)
			path = inItem
		}
		if name := fieldOf(content, path); name != "" {
			named = append(named, buildCredentials(owner.GetNamespace(), &model.Credentials{Name: name, Field: field}))
		}
	}
	return named
}

// naming puts credentials into a spec. In a list they follow an item that names nothing.
func naming(c *model.Credentials) harness.Edit {
	path := "spec." + string(c.Field)
	list, inItem, isList := strings.Cut(path, "[*].")
	if !isList {
		return harness.Field(path, c.Name)
	}
	item := &harness.Object{Object: map[string]any{}}
	harness.Field(inItem, c.Name)(item)
	return harness.Field(list, []any{map[string]any{"guest": true}, item.Object})
}

func buildCredentials(namespace string, c *model.Credentials) *harness.Object {
	switch c.Resource() {
	case model.ConfigMap:
		return harness.ConfigMap(namespace, c.Name)
	case model.ServiceAccount:
		return harness.Build(&corev1.ServiceAccount{}, namespace, c.Name)
	default:
		return harness.Secret(namespace, c.Name)
	}
}

func fieldOf(object *harness.Object, path string) string {
	value, _, _ := unstructured.NestedString(object.Object, strings.Split(path, ".")...)
	return value
}
