package webhook

import (
	"context"
	"fmt"
	"strings"

	"github.com/go-logr/logr"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/protect"
)

// maxGuardedKinds is how many kinds one answer names.
// The API server cuts warnings short once they pass 4096 characters together.
const maxGuardedKinds = 5

// guardHandler refuses, or warns of, the deletion of what a clean-up needs.
type guardHandler struct{ Sources }

func (h guardHandler) Handle(ctx context.Context, req admission.Request) admission.Response {
	cluster := h.Protection.Cluster()
	if mayEmptyNamespace(req) && cluster.Policies.Namespace(req.Namespace).Terminating() {
		return admission.Allowed("") // The teardown webhook judges it.
	}
	target, err := decodeTarget(cluster, req)
	if err != nil {
		return failed(err)
	}
	by := protect.Requester{Username: req.UserInfo.Username, Collector: isGarbageCollection(req)}
	verdict, err := h.Protection.Judge(ctx, target, by)
	if err != nil {
		logr.FromContextOrDiscard(ctx).Error(err, "Judging a delete by the caches alone", "request", req.UID)
	}
	if !ptr.Deref(req.DryRun, false) {
		h.act(ctx, target, by, verdict)
	}

	response := admission.Allowed("")
	if verdict.Refuses() {
		response = admission.Denied(strings.Join(firstFew(verdict.Refusals), "\n"))
	}
	return response.WithWarnings(firstFew(verdict.Warnings)...)
}

// act does what a real delete calls for. GitOps engines show a warning to nobody, so it becomes an Event too.
func (h guardHandler) act(ctx context.Context, target protect.Target, by protect.Requester, verdict protect.Verdict) {
	policies := h.Settings.Policies()
	custom := policies.Kind(target.Resource.GroupKind()) != nil
	switch {
	case custom && !verdict.Refuses() && link.Abandoned(target.Meta, policies).Finalizers != nil:
		h.FollowUps.Add(protect.FollowUp{Target: &target, Stray: true})
	case verdict.Unmark || verdict.Refuses() && by.Collector:
		h.FollowUps.Add(protect.FollowUp{Target: &target, By: by, Since: h.Clock.Now()})
	case verdict.StopsOperator && !verdict.Refuses():
		warning := verdict.Warnings[0]
		message := fmt.Sprintf("%s deleted %s in spite of this warning: %s",
			object.Clip(by.Username), target, warning.Message)
		h.Events.Record(ctx, kube.NewEvent(target.Meta, protect.OperatorDeleted, message).WithFix(warning.Fix))
	}
}

func firstFew(explanations []object.Explanation) []string {
	var texts []string
	for _, explanation := range explanations[:min(len(explanations), maxGuardedKinds)] {
		texts = append(texts, explanation.String())
	}
	return texts
}

// decodeTarget reads the object of a delete.
func decodeTarget(cluster protect.Cluster, req admission.Request) (protect.Target, error) {
	if isAboutNamespace(req) {
		req.Namespace = ""
	}
	d := decoder{resource: resourceOf(req), namespace: req.Namespace, withManagers: true}
	_, m, err := d.decode(req.OldObject.Raw)
	if err != nil {
		return protect.Target{}, fmt.Errorf("decoding the object: %w", err)
	}
	return cluster.TargetOf(m, req.OldObject.Raw)
}
