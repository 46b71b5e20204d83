package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
	kjson "sigs.k8s.io/json"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// The handlers decode and patch only metadata. admission.Decoder and admission.PatchResponseFromRaw
// work on whole objects, and so would slow a write by the size of its data.

var errNoMetadata = errors.New("it has no metadata")

// A write is a create or an update, decoded.
type write struct {
	policies *config.Set
	// incoming is the object's metadata as it arrived, and object is the same, trimmed.
	incoming *metav1.ObjectMeta
	object   *object.Meta
	// old is nil for a create.
	old *object.Meta
}

// decodeWrite keeps the incoming object's field managers only if withManagers is set.
func (s Sources) decodeWrite(ctx context.Context, req admission.Request, withManagers bool) (write, error) {
	policies, err := s.policiesIn(ctx, req.Namespace)
	if err != nil {
		return write{}, err
	}
	d := decoder{resource: resourceOf(req), namespace: req.Namespace, withManagers: withManagers}
	if p := policies.Kind(d.resource.GroupKind()); p != nil {
		d.paths = p.Paths()
	}
	w := write{policies: policies}
	w.incoming, w.object, err = d.decode(req.Object.Raw)
	if err != nil {
		return write{}, fmt.Errorf("decoding the object: %w", err)
	}
	if req.Operation != admissionv1.Update {
		return w, nil
	}
	// The stored managers matter only for a reference without a label, and when the controller triggers the webhook.
	d.withManagers = d.resource.Group == config.RBACGroup || isTrigger(req)
	_, w.old, err = d.decode(req.OldObject.Raw)
	if err != nil {
		return write{}, fmt.Errorf("decoding the old object: %w", err)
	}
	return w, nil
}

// policiesIn reads a namespace live if the cache says that it is not opted in.
// The API server calls only for a labelled namespace, so the cache may be behind.
func (s Sources) policiesIn(ctx context.Context, namespace string) (*config.Set, error) {
	policies := s.Settings.Policies()
	if policies.Namespace(namespace).Mode < config.Misconfigured && s.Settings.Ready() == nil {
		return s.Reader.PoliciesIn(ctx, namespace, kube.Live)
	}
	return policies, nil
}

// unknownKeyWarnings warns of a label or an annotation of Sexton's that does nothing on an owner or a dependent.
func (s Sources) unknownKeyWarnings(w write) []string {
	if warning := link.DescribeUnknownKey(w.object, w.policies, s.Cache.CachedOwners); warning != "" {
		return []string{warning}
	}
	return nil
}

func resourceOf(req admission.Request) *object.Resource {
	return &object.Resource{
		Group:      req.Kind.Group,
		Version:    req.Kind.Version,
		Kind:       req.Kind.Kind,
		Plural:     req.Resource.Resource,
		Namespaced: req.Namespace != "",
	}
}

// fieldManagerOf returns "" for a request without options.
func fieldManagerOf(req admission.Request) string {
	var options metav1.UpdateOptions
	if json.Unmarshal(req.Options.Raw, &options) != nil {
		return ""
	}
	return options.FieldManager
}

// A decoder reads the objects of one request.
type decoder struct {
	resource  *object.Resource
	namespace string
	// paths are the fields outside the metadata that the kind's settings name.
	paths        []string
	withManagers bool
}

// decode returns an object's metadata, whole and trimmed.
func (d decoder) decode(raw []byte) (*metav1.ObjectMeta, *object.Meta, error) {
	metadata, err := decodeMetadata(raw)
	if err != nil {
		return nil, nil, err
	}
	metadata.Namespace = d.namespace
	if !d.withManagers {
		metadata.ManagedFields = nil
	}
	m := config.Trim(d.resource, metadata)
	if len(d.paths) > 0 {
		var whole unstructured.Unstructured
		if err := utiljson.Unmarshal(raw, &whole.Object); err != nil {
			return nil, nil, err
		}
		m.Fields = object.FieldsOf(&whole, d.paths)
	}
	return metadata, m, nil
}

// decodeMetadata stops at the end of the metadata, which the API server sends before the spec or the data.
// The pass that this saves makes up for the second one that admission.Webhook makes over every request.
func decodeMetadata(raw []byte) (*metav1.ObjectMeta, error) {
	stream := kjson.NewDecoderCaseSensitivePreserveInts(bytes.NewReader(raw))
	if opening, err := stream.Token(); err != nil || fmt.Sprint(opening) != "{" {
		return nil, errNoMetadata
	}
	for stream.More() {
		key, err := stream.Token()
		if err != nil {
			return nil, err
		}
		if key != "metadata" {
			if err := stream.Decode(new(json.RawMessage)); err != nil {
				return nil, err
			}
			continue
		}
		var metadata *metav1.ObjectMeta
		if err := stream.Decode(&metadata); err != nil {
			return nil, err
		}
		if metadata != nil {
			return metadata, nil
		}
	}
	return nil, errNoMetadata
}

// patchFor returns the JSON patch that makes an edit to the incoming metadata.
func patchFor(incoming *metav1.ObjectMeta, edit object.Edit) kube.Patch {
	var patch kube.Patch
	if edit.Finalizers != nil {
		patch = patch.Set(append([]string{}, *edit.Finalizers...), "metadata", "finalizers")
	}
	if edit.References != nil {
		patch = patch.Set(append([]metav1.OwnerReference{}, *edit.References...), "metadata", "ownerReferences")
	}
	patch = patchMap(patch, "labels", incoming.Labels, edit.Labels)
	return patchMap(patch, "annotations", incoming.Annotations, edit.Annotations)
}

func patchMap(patch kube.Patch, field string, current map[string]string, changes map[string]*string) kube.Patch {
	if len(changes) > 0 && current == nil {
		patch = patch.Set(map[string]string{}, "metadata", field)
	}
	for _, key := range slices.Sorted(maps.Keys(changes)) {
		if value := changes[key]; value != nil {
			patch = patch.Set(*value, "metadata", field, key)
		} else if _, set := current[key]; set {
			patch = patch.Remove("metadata", field, key)
		}
	}
	return patch
}

// annotationsFit reports whether an object's annotations stay within Kubernetes' limit after an edit.
func annotationsFit(incoming *metav1.ObjectMeta, edit object.Edit) bool {
	if len(edit.Annotations) == 0 {
		return true
	}
	after := map[string]string{}
	maps.Copy(after, incoming.Annotations)
	for key, value := range edit.Annotations {
		delete(after, key)
		if value != nil {
			after[key] = *value
		}
	}
	return validation.ValidateAnnotationsSize(after) == nil
}
