package kube

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"sexton.dev/sexton/internal/object"
)

// The API server gives a stored custom resource the defaults of the version that it is stored in, and a patched one
// those of the request's version. So once a CRD has a new version with a new default, a patch of an older object's
// metadata changes its spec too, and Sexton's admission policy refuses that. This file finds a version that does not.

// changedContent is how Sexton's admission policy refuses a change outside metadata.
const changedContent = "denied request: Sexton may change nothing outside metadata"

// A StoredVersionError is the policy's refusal of a patch that adds a default, where no served version avoids that.
type StoredVersionError struct {
	object  *object.Meta
	refusal error
}

// Cause says why the patch was refused.
func (e StoredVersionError) Cause() string {
	return fmt.Sprintf("it is stored in an earlier version of its CRD, so any write adds the defaults of %s, "+
		"and Sexton may change nothing outside metadata", e.object.Resource.Version)
}

// Fix is a command that changes nothing but stores the object anew, with the defaults.
func (e StoredVersionError) Fix() string {
	return e.object.Command("patch", "--type=merge", "-p", "{}")
}

func (e StoredVersionError) Error() string {
	return fmt.Sprintf("%s. To store all of its kind anew: %s | %s", e.Cause(),
		object.Kubectl("get", e.object.Resource.String(), "-A", "-o", "json"),
		object.Kubectl("patch", "-f", "-", "--type=merge", "-p", "{}"))
}

func (e StoredVersionError) Unwrap() error { return e.refusal }

func isContentRefusal(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), changedContent)
}

// A metadataPatch sends one patch through a version of its object's resource.
type metadataPatch func(through *object.Resource) (*metav1.PartialObjectMetadata, error)

// patchThroughEarlierVersion sends a refused patch again, if a default can be the cause of the refusal.
func (w *Writer) patchThroughEarlierVersion(
	ctx context.Context, m *object.Meta, send metadataPatch, refusal error,
) (*metav1.PartialObjectMetadata, error) {
	crd, err := w.clients.Definitions.Get(ctx, m.Resource.String(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, refusal
	}
	if err != nil {
		return nil, fmt.Errorf("reading the CRD: %w", err)
	}
	current, err := w.contentIn(ctx, m, m.Resource)
	if err != nil {
		return nil, err
	}
	if !lacksDefault(current, schemaOf(crd, m.Resource.Version)) {
		return nil, refusal
	}

	for _, version := range otherVersions(crd, m.Resource.Version) {
		through := *m.Resource
		through.Version = version
		// A write keeps only what its version shows. A conversion webhook has to carry the rest along.
		if !convertsByWebhook(crd) {
			shown, err := w.contentIn(ctx, m, &through)
			if err != nil {
				return nil, err
			}
			if !includes(shown, current) {
				continue
			}
		}
		if stored, err := send(&through); !isContentRefusal(err) {
			return stored, err
		}
	}
	return nil, StoredVersionError{object: m, refusal: refusal}
}

// contentIn reads what lies outside an object's metadata, as one version shows it.
// It fails with a conflict if the object has changed.
func (w *Writer) contentIn(ctx context.Context, m *object.Meta, version *object.Resource) (map[string]any, error) {
	whole, err := w.clients.Whole(ctx, &object.Meta{Resource: version, Namespace: m.Namespace, Name: m.Name})
	if err != nil {
		return nil, err
	}
	if whole.GetResourceVersion() != m.ResourceVersion {
		return nil, apierrors.NewConflict(version.GVR().GroupResource(), m.Name, errors.New("it has changed"))
	}
	unstructured.RemoveNestedField(whole.Object, "apiVersion")
	unstructured.RemoveNestedField(whole.Object, "metadata")
	return whole.Object, nil
}

func convertsByWebhook(crd *apiextensionsv1.CustomResourceDefinition) bool {
	return crd.Spec.Conversion != nil && crd.Spec.Conversion.Strategy == apiextensionsv1.WebhookConverter
}

// otherVersions lists the served versions but one, beginning with the last that objects were stored in.
// What a conversion webhook drops cannot be seen, so with one it lists only those that objects were stored in.
func otherVersions(crd *apiextensionsv1.CustomResourceDefinition, except string) []string {
	stored := crd.Status.StoredVersions
	var versions []string
	for _, version := range crd.Spec.Versions {
		trusted := slices.Contains(stored, version.Name) || !convertsByWebhook(crd)
		if version.Served && version.Name != except && trusted {
			versions = append(versions, version.Name)
		}
	}
	slices.SortStableFunc(versions, func(a, b string) int { return slices.Index(stored, b) - slices.Index(stored, a) })
	return versions
}

func schemaOf(crd *apiextensionsv1.CustomResourceDefinition, name string) *apiextensionsv1.JSONSchemaProps {
	for _, version := range crd.Spec.Versions {
		if version.Name == name && version.Schema != nil {
			return version.Schema.OpenAPIV3Schema
		}
	}
	return nil
}

// lacksDefault reports whether a schema has a default for a field that a value lacks.
// An object that was stored under that schema never does, because reading it fills in the defaults.
func lacksDefault(value any, schema *apiextensionsv1.JSONSchemaProps) bool {
	if schema == nil {
		return false
	}
	if items, isList := value.([]any); isList && schema.Items != nil {
		return slices.ContainsFunc(items, func(item any) bool { return lacksDefault(item, schema.Items.Schema) })
	}
	fields, isMap := value.(map[string]any)
	if !isMap {
		return false
	}
	for name, property := range schema.Properties {
		field, set := fields[name]
		if !set && property.Default != nil || lacksDefault(field, &property) {
			return true
		}
	}
	if others := schema.AdditionalProperties; others != nil {
		for _, field := range fields {
			if lacksDefault(field, others.Schema) {
				return true
			}
		}
	}
	return false
}

// includes reports whether a value has all that another has, at any depth.
func includes(whole, part any) bool {
	switch part := part.(type) {
	case map[string]any:
		fields, isMap := whole.(map[string]any)
		for name, wanted := range part {
			if field, set := fields[name]; !set || !includes(field, wanted) {
				return false
			}
		}
		return isMap
	case []any:
		items, isList := whole.([]any)
		return isList && slices.EqualFunc(items, part, includes)
	}
	return reflect.DeepEqual(whole, part)
}
