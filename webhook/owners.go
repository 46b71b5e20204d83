package webhook

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// podNameExtra is in the user info of a token that is bound to a pod.
const podNameExtra = "authentication.kubernetes.io/pod-name"

// ownersHandler keeps Sexton's finalizer on an owner, and notes who adds other finalizers.
type ownersHandler struct{ Sources }

func (h ownersHandler) Handle(ctx context.Context, req admission.Request) admission.Response {
	w, err := h.decodeWrite(ctx, req, true)
	if err != nil {
		return failed(err)
	}
	p := w.policies.KindIn(w.object.Resource.GroupKind(), req.Namespace)
	// Sexton could never take its finalizer off a kind that it may not watch.
	if p == nil || h.Cache.Forbidden(p.Resource.GroupKind()) {
		return admission.Allowed("")
	}

	ownerWrite := link.OwnerWrite{
		Owner: w.object,
		Old:   w.old,
		Writer: link.Writer{
			Username: req.UserInfo.Username,
			InPod:    len(req.UserInfo.Extra[podNameExtra]) > 0,
			Manager:  fieldManagerOf(req),
		},
		Policy:       p,
		Mode:         w.policies.Mode(p, req.Namespace),
		FinalizerUse: h.Cache.FinalizerUse(p.Resource.GroupKind()),
	}
	if ownerWrite.EndsCleanup() {
		ownerWrite.HasWitness = h.hasWitness(ctx, w.old, w.policies)
	}
	edit := ownerWrite.Decide()
	if !annotationsFit(w.incoming, edit) {
		// Without the annotation the operator is Unknown, which is better than a refused write.
		edit.Annotations = nil
	}
	return admission.Patched("", patchFor(w.incoming, edit)...).WithWarnings(h.unknownKeyWarnings(w)...)
}

// hasWitness asks the API server, since only the leader watches witnesses and dependents.
// A read that fails counts as no witness: the sweep after the owner's deletion still collects.
func (h ownersHandler) hasWitness(ctx context.Context, owner *object.Meta, policies *config.Set) bool {
	at := link.WitnessAt(owner, policies)
	witness, _ := h.Reader.Get(ctx, kube.Leases, at.Namespace, at.Name)
	return witness != nil
}
