package webhook

import (
	"context"
	"encoding/json"
	"fmt"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// collector refuses a delete that the garbage collector would not make without Sexton's references, and makes too early.
// In a foreground deletion it takes the dependents at once, although the operator's clean-up may have yet to read them.
func (h handlers) collector(ctx context.Context, req *admissionv1.AdmissionRequest) (answer, error) {
	var options metav1.DeleteOptions
	_ = json.Unmarshal(req.Options.Raw, &options) // Without options, the request has no precondition.
	namesUID := options.Preconditions != nil && options.Preconditions.UID != nil
	if !namesUID || !config.MayBeCollector(req.UserInfo.Username, req.UserInfo.Groups) {
		return answer{}, nil
	}
	_, m, err := decodeObject(req.OldObject.Raw, resourceOf(req), req.Namespace, nil, true)
	if err != nil {
		return answer{}, fmt.Errorf("decoding the object: %w", err)
	}
	policies := h.Settings.Policies()
	if len(m.References) == 0 || link.IsWitness(m) || !link.OnlySextonsReferences(m) {
		return answer{}, nil
	}
	for _, ref := range m.References {
		p := policies.Kind(link.KindOf(ref))
		if p == nil || policies.Mode(p, m.Namespace) < config.Misconfigured || !p.FollowsReferences(m.Resource.GroupKind()) {
			continue
		}
		// The mark came while Sexton was down, and the owner went before Sexton could take its reference back.
		if key, kept := config.KeepMark(m); kept && link.OnlyAddedReferences(m) {
			return answer{refusal: fmt.Sprintf("%s is marked with %s, so Sexton is about to take its reference back", m, key)}, nil
		}
		if owner := h.referencedOwner(ctx, m, ref, p, policies); owner != nil && awaitsOperator(owner) {
			return answer{refusal: fmt.Sprintf("Sexton linked %s to %s, and it stays until that owner's operator has finished", m, owner)}, nil
		}
	}
	return answer{}, nil
}

// referencedOwner returns nil if the owner has gone. The cache answers for the usual, background deletion.
func (h handlers) referencedOwner(
	ctx context.Context, m *object.Meta, ref metav1.OwnerReference, p *config.Policy, policies *config.Set,
) *object.Meta {
	cached := h.Cache.CachedOwners(link.Lookups{References: []metav1.OwnerReference{ref}}, policies)
	if len(cached) > 0 && cached[0].Gone {
		return nil
	}
	live, err := h.Reader.Get(ctx, p.Resource, m.Namespace, ref.Name)
	switch {
	case err != nil && len(cached) > 0:
		return cached[0].Meta
	case live == nil || live.UID != ref.UID:
		return nil
	}
	return live
}

// awaitsOperator does not ask for foregroundDeletion, which the collector takes off while its deletes are still on their way.
func awaitsOperator(owner *object.Meta) bool {
	return owner.Terminating() && len(config.OperatorFinalizers(owner)) > 0
}
