package webhook

import (
	"context"
	"encoding/json"
	"slices"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/object"
)

// dependent links an object to its owner, and keeps the links that it has.
func (h handlers) dependent(ctx context.Context, req *admissionv1.AdmissionRequest) (answer, error) {
	w, err := h.decode(ctx, req, false)
	if err != nil {
		return answer{}, err
	}
	in := link.Input{Object: w.object, Policies: w.policies, Write: &link.Write{Old: w.old, Username: req.UserInfo.Username}}
	var verdict link.Verdict
	if isPrompt(req) && in.Write.Quiet(w.object) && len(w.object.References) == len(w.old.References) {
		verdict, err = h.judgeStored(ctx, w)
	} else if verdict, err = h.judge(ctx, req, in); err != nil {
		verdict = h.judgeByCache(in)
	}
	if !annotationsFit(w.incoming, verdict.Edit) {
		verdict = link.Verdict{} // The controller makes the edit, as far as it fits.
	}
	if verdict.Linked && !verdict.Edit.Empty() && (req.DryRun == nil || !*req.DryRun) {
		metrics.Links.WithLabelValues("webhook").Inc()
	}
	patch := patchFor(w.incoming, verdict.Edit)
	if len(patch) > 0 && takesTemplateLabels(req, w) {
		patch = patchForJob(w, verdict.Edit)
	}
	return answer{patch: patch, warnings: append(verdict.Warnings, h.mistakes(w)...)}, err
}

// isPrompt reports whether the controller asks for a stored object to be linked.
// Whoever else asks gets only what the controller would do anyway.
func isPrompt(req *admissionv1.AdmissionRequest) bool {
	var options metav1.UpdateOptions
	return req.Operation == admissionv1.Update && json.Unmarshal(req.Options.Raw, &options) == nil && options.FieldManager == object.PromptManager
}

// judgeStored decides as the controller does.
func (h handlers) judgeStored(ctx context.Context, w write) (link.Verdict, error) {
	if !h.Cache.OwnersSynced(w.old) {
		return link.Verdict{}, nil
	}
	owners, err := h.Reader.LiveOwners(ctx, w.old, link.Wanted(w.old, nil, w.policies), w.policies)
	if err != nil {
		return link.Verdict{}, err
	}
	if verdict := link.Decide(link.Input{Object: w.old, Policies: w.policies, Owners: owners}); link.NeedsAdmission(w.old, verdict.Edit) {
		verdict.Edit = link.WithRepairsMarked(w.old, verdict)
		return verdict, nil
	}
	return link.Verdict{}, nil
}

// judgeByCache does what cannot wait for a look-up that has failed. Without it a
// blind PUT might be refused, or a restored or cross-namespace object deleted.
func (h handlers) judgeByCache(in link.Input) link.Verdict {
	// A quiet write may be the garbage collector's, which must not get its reference back.
	if in.Write.Quiet(in.Object) {
		return link.Verdict{}
	}
	// A reference to a stale UID kills, but these owners can be linked by label only. The
	// cache is read this late so that it has had time to hear of an owner that is new.
	cached := h.Cache.CachedOwners(link.Lookups{References: in.Object.References}, in.Policies)
	in.Owners = slices.DeleteFunc(cached, func(owner link.Owner) bool { return link.Legal(in.Object, owner.Meta) })
	// The object may be somebody's copy, so only the operator's gets a link.
	in.Write.CopiedFrom = nil
	for _, owner := range in.Owners {
		if in.Object.Namespace != "" && in.Object.Name != "" {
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

func (h handlers) judge(ctx context.Context, req *admissionv1.AdmissionRequest, in link.Input) (verdict link.Verdict, err error) {
	if in.Owners, err = h.Reader.LiveOwners(ctx, in.Object, link.Wanted(in.Object, in.Write, in.Policies), in.Policies); err != nil {
		return verdict, err
	}
	if in.Write.CopiedFrom, err = h.Reader.CopiedFrom(ctx, in.Object, in.Owners); err != nil {
		return verdict, err
	}
	if verdict = link.Decide(in); !verdict.NeedsDeleteRight {
		return verdict, nil
	}
	if mayDelete, err := h.Clients.May(ctx, req.UserInfo, "delete", in.Object.Resource.GVR().GroupResource(), in.Object.Namespace, in.Object.Name); mayDelete || err != nil {
		return verdict, err
	}
	in.Write.Restricted = true
	return link.Decide(in), nil
}
