package webhook

import (
	"context"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// teardown refuses the collection deletes with which Kubernetes empties a namespace, while an operator needs what is in it.
func (h handlers) teardown(ctx context.Context, req *admissionv1.AdmissionRequest) (answer, error) {
	if req.Name != "" {
		return h.collector(ctx, req)
	}
	if req.Namespace == "" || h.Settings.Ready() != nil {
		return answer{}, nil
	}
	t, err := h.Teardowns.Live(ctx, req.Namespace)
	// What could not be read holds nothing, and is no reason to let down an operator that could.
	if order := t.Hold(h.Clock.Now()); order.Refuses(schema.GroupKind{Group: req.Kind.Group, Kind: req.Kind.Kind}, req.UserInfo.Username) {
		return answer{refusal: order.String()}, nil
	}
	return answer{}, err
}
