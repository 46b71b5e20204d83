package kube

import (
	"context"
	"encoding/json"
	"strings"

	"gomodules.xyz/jsonpatch/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

// Patch is a JSON patch.
type Patch []jsonpatch.Operation

// PatchAt begins a patch that fails with a conflict unless the object is still at a resource version.
func PatchAt(resourceVersion string) Patch {
	return Patch{{Operation: "replace", Path: "/metadata/resourceVersion", Value: resourceVersion}}
}

// Set adds or replaces the value at a path. The value is anything that marshals as JSON.
func (p Patch) Set(value any, path ...string) Patch {
	return append(p, jsonpatch.Operation{Operation: "add", Path: pointer(path), Value: value})
}

// Remove removes the value at a path.
func (p Patch) Remove(path ...string) Patch {
	return append(p, jsonpatch.Operation{Operation: "remove", Path: pointer(path)})
}

// JSON encodes the patch.
func (p Patch) JSON() ([]byte, error) { return json.Marshal(p) }

var pointerEscapes = strings.NewReplacer("~", "~0", "/", "~1")

func pointer(path []string) string {
	var text strings.Builder
	for _, segment := range path {
		text.WriteString("/" + pointerEscapes.Replace(segment))
	}
	return text.String()
}

// PatchOf begins a patch that applies to any version of an object, but not to a namesake.
func PatchOf(m *object.Meta) Patch {
	return Patch{{Operation: "test", Path: "/metadata/uid", Value: m.UID}}
}

// Patch sends a patch to an object.
func (c *Clients) Patch(ctx context.Context, m *object.Meta, patch Patch) error {
	body, err := patch.JSON()
	if err != nil {
		return err
	}
	options := metav1.PatchOptions{FieldManager: v1alpha1.FieldManager}
	_, err = c.Objects(m.Resource, m.Namespace).Patch(ctx, m.Name, types.JSONPatchType, body, options)
	return err
}
