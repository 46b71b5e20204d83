package webhook

import (
	"context"
	"errors"
	"fmt"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
)

// A write is a request, decoded.
type write struct {
	policies *config.Set
	// incoming is the object's metadata as it arrived, and object the same, trimmed.
	incoming *metav1.ObjectMeta
	// old is nil for a create.
	object, old *object.Meta
}

// decode reads the incoming object's field managers only on request: a writer can send any, so they prove no link.
func (h handlers) decode(ctx context.Context, req *admissionv1.AdmissionRequest, withManagers bool) (w write, err error) {
	w.policies = h.Settings.Policies()
	// The API server calls only for a labelled namespace, so it may know more than the cache.
	if w.policies.Namespace(req.Namespace).Mode < config.Misconfigured && h.Settings.Ready() == nil {
		if w.policies, err = h.Reader.PoliciesIn(ctx, req.Namespace, kube.Live); err != nil {
			return w, err
		}
	}
	resource := resourceOf(req)
	var paths []string
	if p := w.policies.Kind(resource.GroupKind()); p != nil {
		paths = p.Paths()
	}
	if w.incoming, w.object, err = decodeObject(req.Object.Raw, resource, req.Namespace, paths, withManagers); err != nil {
		return w, fmt.Errorf("decoding the object: %w", err)
	}
	if req.Operation == admissionv1.Update {
		// The stored managers matter only for a bare reference or a prompt.
		withManagers = resource.Group == config.RBACGroup || isPrompt(req)
		if _, w.old, err = decodeObject(req.OldObject.Raw, resource, req.Namespace, paths, withManagers); err != nil {
			return w, fmt.Errorf("decoding the old object: %w", err)
		}
	}
	return w, nil
}

func resourceOf(req *admissionv1.AdmissionRequest) *object.Resource {
	return &object.Resource{
		Group: req.Kind.Group, Version: req.Kind.Version, Kind: req.Kind.Kind,
		Plural: req.Resource.Resource, Namespaced: req.Namespace != "",
	}
}

func decodeObject(raw []byte, resource *object.Resource, namespace string, paths []string, withManagers bool) (*metav1.ObjectMeta, *object.Meta, error) {
	var partial struct {
		Metadata *metav1.ObjectMeta `json:"metadata"`
	}
	if err := json.Unmarshal(raw, &partial); err != nil {
		return nil, nil, err
	}
	metadata := partial.Metadata
	if metadata == nil {
		return nil, nil, errors.New("it has no metadata")
	}
	if metadata.Namespace = namespace; !withManagers {
		metadata.ManagedFields = nil
	}
	m := config.Trim(resource, metadata)
	if len(paths) > 0 {
		var whole unstructured.Unstructured
		if err := json.Unmarshal(raw, &whole.Object); err != nil {
			return nil, nil, err
		}
		m.Fields = object.FieldsOf(&whole, paths)
	}
	return metadata, m, nil
}
