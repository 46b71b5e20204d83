package webhook

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// teardownHandler refuses the deletes with which Kubernetes would take away what an operator's clean-up still needs.
type teardownHandler struct{ Sources }

func (h teardownHandler) Handle(ctx context.Context, req admission.Request) admission.Response {
	if req.Name == "" {
		return h.handleDeleteCollection(ctx, req)
	}
	if isGarbageCollection(req) {
		return h.handleGarbageCollection(ctx, req)
	}
	return admission.Allowed("")
}

// handleDeleteCollection refuses to empty a namespace while an operator needs what is in it.
func (h teardownHandler) handleDeleteCollection(ctx context.Context, req admission.Request) admission.Response {
	if req.Namespace == "" || h.Settings.Ready() != nil {
		return admission.Allowed("")
	}
	teardown, err := h.Teardowns.Live(ctx, req.Namespace)
	hold := teardown.Hold(h.Clock.Now())
	if hold.Refuses(schema.GroupKind{Group: req.Kind.Group, Kind: req.Kind.Kind}, req.UserInfo.Username) {
		return admission.Denied(hold.String())
	}
	if err != nil {
		return failed(err)
	}
	return admission.Allowed("")
}

// isGarbageCollection relies on the garbage collector naming the UID in every delete, which kubectl never does.
func isGarbageCollection(req admission.Request) bool {
	var options metav1.DeleteOptions
	_ = json.Unmarshal(req.Options.Raw, &options) // Without options, the request has no precondition.
	namesUID := options.Preconditions != nil && options.Preconditions.UID != nil
	return namesUID && config.MayBeCollector(req.UserInfo.Username, req.UserInfo.Groups)
}

// handleGarbageCollection refuses a delete that the garbage collector makes only because of Sexton's references,
// and makes too early. In a foreground deletion the collector takes the dependents at once, although
// the operator's clean-up may have yet to read them.
func (h teardownHandler) handleGarbageCollection(ctx context.Context, req admission.Request) admission.Response {
	d := decoder{resource: resourceOf(req), namespace: req.Namespace, withManagers: true}
	_, m, err := d.decode(req.OldObject.Raw)
	if err != nil {
		return failed(fmt.Errorf("decoding the object: %w", err))
	}
	if len(m.References) == 0 || link.IsWitness(m) || !link.OnlySextonsReferences(m) {
		return admission.Allowed("")
	}

	policies := h.Settings.Policies()
	for _, ref := range m.References {
		p := policies.Kind(link.KindOf(ref))
		optedIn := p != nil && policies.Mode(p, m.Namespace) >= config.Misconfigured
		if !optedIn || !p.FollowsReferences(m.Resource.GroupKind()) {
			continue
		}
		// The mark came while Sexton was down, and the owner went before Sexton could take its reference back.
		if key, kept := config.KeepMark(m); kept && link.OnlyAddedReferences(m) {
			return admission.Denied(fmt.Sprintf(
				"%s is marked with %s, so Sexton is about to take its reference back", m, key))
		}
		if owner := h.referencedOwner(ctx, m, ref, p, policies); owner != nil && awaitsOperator(owner) {
			return admission.Denied(fmt.Sprintf(
				"Sexton linked %s to %s, and it stays until that owner's operator has finished", m, owner))
		}
	}
	return admission.Allowed("")
}

// referencedOwner returns nil if the owner has gone. The cache answers for the usual, background deletion.
func (h teardownHandler) referencedOwner(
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

// awaitsOperator does not ask for the finalizer foregroundDeletion, which the
// garbage collector takes off while its deletes are still on their way.
func awaitsOperator(owner *object.Meta) bool {
	return owner.Terminating() && len(config.OperatorFinalizers(owner)) > 0
}
