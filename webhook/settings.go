package webhook

import (
	"context"
	"fmt"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/registration"
	"sexton.dev/sexton/internal/store"
)

// settingsHandler warns of bad settings while their author is still at the keyboard. It changes nothing.
type settingsHandler struct{ Sources }

func (h settingsHandler) Handle(ctx context.Context, req admission.Request) admission.Response {
	switch req.Resource.Resource {
	case kube.Records.Plural:
		return admission.Allowed("").WithWarnings(registration.MutatingReached)
	case kube.Namespaces.Plural:
		return checkNamespace(req)
	default:
		return h.checkCRD(ctx, req)
	}
}

func checkNamespace(req admission.Request) admission.Response {
	metadata, _, err := decoder{resource: kube.Namespaces}.decode(req.Object.Raw)
	if err != nil {
		return failed(fmt.Errorf("decoding the namespace: %w", err))
	}
	if problem := config.NamespaceOf(metadata).Problem; problem != "" {
		return admission.Allowed("").WithWarnings(problem)
	}
	return admission.Allowed("")
}

func (h settingsHandler) checkCRD(ctx context.Context, req admission.Request) admission.Response {
	var crd apiextensionsv1.CustomResourceDefinition
	if err := json.Unmarshal(req.Object.Raw, &crd); err != nil {
		return failed(fmt.Errorf("decoding the CRD: %w", err))
	}
	p := h.Settings.Policies().Try(store.DefinitionOf(&crd))
	warnings := append(p.Problems(), operator.Warnings(ctx, h.Clients, p)...)
	if p.Mode > config.Off {
		for _, profile := range p.Profiles {
			warnings = append(warnings, profile.String())
		}
	}
	return admission.Allowed("").WithWarnings(warnings...)
}
