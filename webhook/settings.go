package webhook

import (
	"context"
	"fmt"

	admissionv1 "k8s.io/api/admission/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/json"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/registration"
	"sexton.dev/sexton/internal/store"
)

// settings warns of bad settings while their author is still at the keyboard. It changes nothing.
func (h handlers) settings(ctx context.Context, req *admissionv1.AdmissionRequest) (answer, error) {
	switch req.Resource.Resource {
	case kube.Records.Plural:
		return answer{warnings: []string{registration.Reached}}, nil
	case kube.Namespaces.Plural:
		metadata, _, err := decodeObject(req.Object.Raw, kube.Namespaces, "", nil, false)
		if err != nil {
			return answer{}, fmt.Errorf("decoding the namespace: %w", err)
		}
		if problem := config.NamespaceOf(metadata).Problem; problem != "" {
			return answer{warnings: []string{problem}}, nil
		}
		return answer{}, nil
	}
	var crd apiextensionsv1.CustomResourceDefinition
	if err := json.Unmarshal(req.Object.Raw, &crd); err != nil {
		return answer{}, fmt.Errorf("decoding the CRD: %w", err)
	}
	p := h.Settings.Policies().Try(store.DefinitionOf(&crd))
	warnings := append(p.Problems(), operator.Warnings(ctx, h.Clients, p)...)
	if p.Mode > config.Off {
		for _, profile := range p.Profiles {
			warnings = append(warnings, profile.String())
		}
	}
	return answer{warnings: warnings}, nil
}

// mistakes warns of a key that does nothing on an owner or a dependent.
func (h handlers) mistakes(w write) []string {
	if mistake := link.DescribeUnknownKey(w.object, w.policies, h.Cache.CachedOwners); mistake != "" {
		return []string{mistake}
	}
	return nil
}
