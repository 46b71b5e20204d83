package webhook

import (
	"context"
	"fmt"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"

	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/protect"
)

// guard answers the deletion of a part of an operator whose finalizer owners still hold.
func (h handlers) guard(ctx context.Context, req *admissionv1.AdmissionRequest) (answer, error) {
	namespace := req.Namespace
	if req.Kind.Kind == kube.Namespaces.Kind {
		namespace = "" // The request gives a Namespace its own name there.
	}
	resource := &object.Resource{Group: req.Kind.Group, Version: req.Kind.Version, Kind: req.Kind.Kind, Plural: req.Resource.Resource, Namespaced: namespace != ""}
	_, m, err := decodeObject(req.OldObject.Raw, resource, namespace, nil, false)
	if err != nil {
		return answer{}, fmt.Errorf("decoding the object: %w", err)
	}
	removal := protect.Removal{Object: m, By: req.UserInfo.Username, Policies: h.Settings.Policies()}
	if removal.LostAccess, err = protect.ReadLostAccess(ctx, h.Reader, m, req.OldObject.Raw); err != nil {
		return answer{}, err
	}

	var warnings, refusals []string
	for _, p := range removal.Policies.Guarded() {
		var owners []*object.Meta
		h.Cache.OfKind(p.Resource.GroupKind(), func(owner *object.Meta) bool {
			owners = append(owners, owner)
			return true
		})
		if objection, objects := protect.Guard(removal, p, owners); objection.Refuses {
			refusals = append(refusals, objection.String())
		} else if objects {
			warnings = append(warnings, objection.String())
		}
	}
	// The API server cuts warnings short once they pass 4096 characters together.
	const mostKinds = 5
	return answer{warnings: warnings[:min(len(warnings), mostKinds)], refusal: strings.Join(refusals[:min(len(refusals), mostKinds)], "\n")}, nil
}
