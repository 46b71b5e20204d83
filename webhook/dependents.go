package webhook

import (
	"context"
	"maps"
	"slices"

	admissionv1 "k8s.io/api/admission/v1"
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/object"
)

// dependentsHandler links an object to its owner, and keeps the links that the object has.
type dependentsHandler struct{ Sources }

func (h dependentsHandler) Handle(ctx context.Context, req admission.Request) admission.Response {
	// A writer can send any field managers, so the incoming ones prove no link.
	w, err := h.decodeWrite(ctx, req, false)
	if err != nil {
		return failed(err)
	}

	response := admission.Allowed("")
	verdict, err := h.decide(ctx, req, w)
	if err != nil {
		response = failed(err)
	}
	if !annotationsFit(w.incoming, verdict.Edit) {
		verdict = link.Verdict{} // The controller makes the edit, as far as it fits.
	}
	if verdict.Linked && !verdict.Edit.Empty() && !ptr.Deref(req.DryRun, false) {
		metrics.Links.WithLabelValues("webhook").Inc()
	}
	response.Patches = patchFor(w.incoming, verdict.Edit)
	if len(response.Patches) > 0 && createsJobWithTemplateLabels(req, w) {
		response.Patches = patchForJob(w, verdict.Edit)
	}
	return response.WithWarnings(verdict.Warnings...).WithWarnings(h.unknownKeyWarnings(w)...)
}

// decide returns a verdict that is safe to apply even if it comes with an error.
func (h dependentsHandler) decide(ctx context.Context, req admission.Request, w write) (link.Verdict, error) {
	in := link.Input{
		Object:   w.object,
		Policies: w.policies,
		Write:    &link.Write{Old: w.old, Username: req.UserInfo.Username},
	}
	if isTrigger(req) && in.Write.KeepsEvidence(w.object) && len(w.object.References) == len(w.old.References) {
		return h.decideForStored(ctx, w)
	}
	verdict, err := h.decideLive(ctx, req, in)
	if err != nil {
		return h.decideFromCache(in), err
	}
	return verdict, nil
}

// isTrigger reports whether the controller asks for a stored object to be linked.
// Anybody else who asks gets only what the controller would do anyway.
func isTrigger(req admission.Request) bool {
	return req.Operation == admissionv1.Update && fieldManagerOf(req) == object.TriggerManager
}

// decideForStored decides on the stored object, as the controller does.
func (h dependentsHandler) decideForStored(ctx context.Context, w write) (link.Verdict, error) {
	if !h.Cache.OwnersSynced(w.old) {
		return link.Verdict{}, nil
	}
	owners, err := h.Reader.LiveOwners(ctx, w.old, link.LookupsFor(w.old, nil, w.policies), w.policies)
	if err != nil {
		return link.Verdict{}, err
	}
	verdict := link.Decide(link.Input{Object: w.old, Policies: w.policies, Owners: owners})
	if !link.NeedsAdmission(w.old, verdict.Edit) {
		return link.Verdict{}, nil
	}
	verdict.Edit = link.WithRepairsMarked(w.old, verdict)
	return verdict, nil
}

// decideLive decides on the incoming object, with owners that are read from the API server.
func (h dependentsHandler) decideLive(ctx context.Context, req admission.Request, in link.Input) (link.Verdict, error) {
	m := in.Object
	var err error
	in.Owners, err = h.Reader.LiveOwners(ctx, m, link.LookupsFor(m, in.Write, in.Policies), in.Policies)
	if err != nil {
		return link.Verdict{}, err
	}
	in.Write.CopiedFrom, err = h.Reader.CopiedFrom(ctx, m, in.Owners)
	if err != nil {
		return link.Verdict{}, err
	}
	verdict := link.Decide(in)
	if !verdict.NeedsDeleteRight {
		return verdict, nil
	}

	mayDelete, err := h.Clients.May(ctx, req.UserInfo, "delete", m.Resource.GVR().GroupResource(), m.Namespace, m.Name)
	if err != nil {
		return link.Verdict{}, err
	}
	if mayDelete {
		return verdict, nil
	}
	in.Write.Restricted = true
	return link.Decide(in), nil
}

// decideFromCache does what cannot wait when a look-up has failed. Otherwise a
// blind PUT might be refused, or a restored or cross-namespace object deleted.
func (h dependentsHandler) decideFromCache(in link.Input) link.Verdict {
	// A write that changes no evidence may be the garbage collector's, which must not get its reference back.
	if in.Write.KeepsEvidence(in.Object) {
		return link.Verdict{}
	}
	// A reference to a stale UID gets its object deleted, so only owners that are linked by label count.
	// The cache is read this late so that it has had time to hear of an owner that is new.
	cached := h.Cache.CachedOwners(link.Lookups{References: in.Object.References}, in.Policies)
	in.Owners = slices.DeleteFunc(cached, func(owner link.Owner) bool { return link.Legal(in.Object, owner.Meta) })
	// The object may be somebody's copy, so it gets a link only if the operator writes it.
	in.Write.CopiedFrom = nil
	if in.Object.Namespace != "" && in.Object.Name != "" {
		for _, owner := range in.Owners {
			in.Write.CopiedFrom = append(in.Write.CopiedFrom, owner.UID)
		}
	}
	in.Write.Restricted = in.Write.Old != nil

	verdict := link.Decide(in)
	delete(verdict.Edit.Annotations, v1alpha1.OwnerKey)
	// Decide's warnings would state as a fact what was only assumed.
	verdict.Warnings = nil
	if verdict.Edit.Annotations[v1alpha1.UnlinkedKey] != nil {
		verdict.Warnings = []string{"the object is not linked: a look-up failed, and it may be a copy of a dependent"}
	}
	return verdict
}

// createsJobWithTemplateLabels reports whether a request creates a Job whose labels were defaulted.
// A Job that was given the same labels as its template looks no different by now.
//
// Kubernetes defaults a Job that has no labels to the very map of its pod template, and adds job-name
// and controller-uid to that map after admission. A label of Sexton's would prevent the default,
// and any patch separates the two maps.
func createsJobWithTemplateLabels(req admission.Request, w write) bool {
	if w.old != nil || req.Kind.Group != batchv1.GroupName || req.Kind.Kind != "Job" {
		return false
	}
	var job batchv1.Job
	if json.Unmarshal(req.Object.Raw, &job) != nil {
		return false
	}
	return maps.Equal(job.Labels, job.Spec.Template.Labels) && !link.Marked(w.object)
}

// patchForJob leaves the Job without labels, so that the API server defaults them again.
func patchForJob(w write, edit object.Edit) kube.Patch {
	edit = link.Defer(w.object, edit)
	if !annotationsFit(w.incoming, edit) {
		return nil
	}
	patch := patchFor(w.incoming, edit)
	if w.incoming.Labels != nil {
		patch = patch.Remove("metadata", "labels")
	}
	return patch
}
