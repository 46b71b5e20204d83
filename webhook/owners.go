package webhook

import (
	"context"
	"encoding/json"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/internal/link"
)

// podNameExtra is in the user info of a token that is bound to a pod.
const podNameExtra = "authentication.kubernetes.io/pod-name"

// owner keeps Sexton's finalizer on an owner, and notes who adds others.
func (h handlers) owner(ctx context.Context, req *admissionv1.AdmissionRequest) (answer, error) {
	w, err := h.decode(ctx, req)
	if err != nil {
		return answer{}, err
	}
	p := w.policies.Kind(w.object.Resource.GroupKind())
	// Sexton could never take its finalizer off a kind that it may not watch.
	if p == nil || h.Cache.Forbidden(p.Resource.GroupKind()) {
		return answer{}, nil
	}
	var options metav1.UpdateOptions
	_ = json.Unmarshal(req.Options.Raw, &options) // Without options, the request names no field manager.
	writer := link.Writer{Username: req.UserInfo.Username, InPod: len(req.UserInfo.Extra[podNameExtra]) > 0, Manager: options.FieldManager}
	edit := link.Hold(w.object, w.old, writer, p, w.policies.Mode(p, req.Namespace))
	return answer{patch: patchFor(w.incoming, edit), warnings: h.mistakes(w)}, nil
}
