package webhook

import (
	"context"
	"fmt"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/protect"
)

// maxGuardedKinds is how many kinds one answer names.
// The API server cuts warnings short once they pass 4096 characters together.
const maxGuardedKinds = 5

// guardHandler warns of, or refuses, the deletion of a part of an operator whose finalizer is still on owners.
type guardHandler struct{ Sources }

func (h guardHandler) Handle(ctx context.Context, req admission.Request) admission.Response {
	if req.Kind.Kind == kube.Namespaces.Kind {
		req.Namespace = "" // The request gives a Namespace its own name there.
	}
	_, m, err := decoder{resource: resourceOf(req), namespace: req.Namespace}.decode(req.OldObject.Raw)
	if err != nil {
		return failed(fmt.Errorf("decoding the object: %w", err))
	}
	removal := protect.Removal{Object: m, By: req.UserInfo.Username, Policies: h.Settings.Policies()}
	removal.LostAccess, err = protect.ReadLostAccess(ctx, h.Reader, m, req.OldObject.Raw)
	if err != nil {
		return failed(err)
	}

	var warnings, refusals []string
	for _, p := range removal.Policies.Guarded() {
		result, matters := protect.Guard(removal, p, h.cachedOwners(p))
		switch {
		case result.Refuses:
			refusals = append(refusals, result.String())
		case matters:
			warnings = append(warnings, result.String())
		}
	}
	warnings = warnings[:min(len(warnings), maxGuardedKinds)]
	refusals = refusals[:min(len(refusals), maxGuardedKinds)]
	if len(refusals) > 0 {
		return admission.Denied(strings.Join(refusals, "\n")).WithWarnings(warnings...)
	}
	return admission.Allowed("").WithWarnings(warnings...)
}

func (h guardHandler) cachedOwners(p *config.Policy) []*object.Meta {
	var owners []*object.Meta
	h.Cache.OfKind(p.Resource.GroupKind(), func(owner *object.Meta) bool {
		owners = append(owners, owner)
		return true
	})
	return owners
}
