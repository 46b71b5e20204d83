package webhook

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/protect"
)

// teardownHandler refuses the deletes with which Kubernetes would take away what an operator's clean-up still needs.
type teardownHandler struct {
	Sources
	// unseen has, for a namespace whose deletion the caches have yet to show, when Kubernetes began to empty it.
	unseen *lru.Cache
}

func newTeardownHandler(sources Sources) teardownHandler {
	return teardownHandler{Sources: sources, unseen: lru.New(4096)}
}

func (h teardownHandler) Handle(ctx context.Context, req admission.Request) admission.Response {
	switch {
	case isGarbageCollection(req):
		return h.handleGarbageCollection(ctx, req)
	case mayEmptyNamespace(req):
		return h.handleEmptying(req)
	}
	return admission.Allowed("")
}

// mayEmptyNamespace reports whether a delete is the namespace controller's, if its namespace is deleted.
// Any delete by collection counts, because some clusters run that controller as an administrator.
func mayEmptyNamespace(req admission.Request) bool {
	namespaced := req.Namespace != "" && !isAboutNamespace(req)
	return namespaced && (req.Name == "" || isNamespaceController(req))
}

// isAboutNamespace reports whether a request's object is a Namespace. The request then has its name as the namespace.
func isAboutNamespace(req admission.Request) bool {
	return resourceOf(req).GroupKind() == kube.Namespaces.GroupKind()
}

func isNamespaceController(req admission.Request) bool {
	username := req.UserInfo.Username
	// Of the controllers that share a name, no other deletes collections, roles or bindings without naming a UID.
	unmistakable := (req.Name == "" || req.Kind.Group == config.RBACGroup) && !isGarbageCollection(req)
	return username == config.NamespaceController || username == config.ControllerManager && unmistakable
}

// handleEmptying refuses to empty a namespace while a clean-up needs what is in it. It makes no API call.
func (h teardownHandler) handleEmptying(req admission.Request) admission.Response {
	// Asked first, so that the answer holds for the settings that are read next.
	ready := h.Settings.Ready() == nil
	cluster := h.Protection.Cluster()
	namespace := cluster.Policies.Namespace(req.Namespace)
	if !namespace.Terminating() {
		mayBeKubernetes := config.MayBeCollector(req.UserInfo.Username, req.UserInfo.Groups)
		if isNamespaceController(req) || !ready && mayBeKubernetes {
			return h.awaitCaches(req.Namespace, cluster.Now)
		}
		return admission.Allowed("")
	}
	h.unseen.Remove(req.Namespace)

	target, err := decodeTarget(cluster, req)
	if err != nil {
		return failed(err)
	}
	if why, refused := cluster.Verdict(namespace, target, req.UserInfo.Username); refused {
		return admission.Denied(why.String())
	}
	return admission.Allowed("")
}

// awaitCaches refuses to empty a namespace of whose deletion this replica knows nothing yet.
func (h teardownHandler) awaitCaches(namespace string, now time.Time) admission.Response {
	stored, _ := h.unseen.Get(namespace)
	until, known := stored.(time.Time)
	if !known {
		until = now.Add(config.DefaultTeardownTimeout)
		h.unseen.Add(namespace, until)
	}
	if !now.Before(until) {
		return admission.Allowed("")
	}
	return admission.Denied(protect.HoldInDoubt(config.Namespace{Name: namespace}, until).String())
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
