package webhook

import (
	"context"
	"encoding/json"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// podNameExtra is in the user info of a token that is bound to a pod.
const podNameExtra = "authentication.kubernetes.io/pod-name"

// owner keeps Sexton's finalizer on an owner, and notes who adds others.
func (h handlers) owner(ctx context.Context, req *admissionv1.AdmissionRequest) (answer, error) {
	w, err := h.decode(ctx, req, true)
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
	request := link.OwnerWrite{
		Owner: w.object, Old: w.old, Writer: writer,
		Policy: p, Mode: w.policies.Mode(p, req.Namespace), FinalizerUse: h.Cache.FinalizerUse(p.Resource.GroupKind()),
	}
	if request.EndsCleanup() {
		request.HasWitness = h.hasWitness(ctx, w.old, w.policies)
	}
	edit := request.Decide()
	if !annotationsFit(w.incoming, edit) {
		edit.Annotations = nil // Without a note the operator is Unknown, which is better than a refused write.
	}
	return answer{patch: patchFor(w.incoming, edit), warnings: h.mistakes(w)}, nil
}

// hasWitness asks the API server, since only the leader watches witnesses and dependents.
// A read that fails counts as none: the sweep after the owner's deletion still collects.
func (h handlers) hasWitness(ctx context.Context, owner *object.Meta, policies *config.Set) bool {
	at := link.WitnessAt(owner, policies)
	witness, _ := h.Reader.Get(ctx, kube.Leases, at.Namespace, at.Name)
	return witness != nil
}
