package webhook

import (
	"maps"

	admissionv1 "k8s.io/api/admission/v1"
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/util/json"

	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// Kubernetes defaults a Job that has no labels to the very map of its pod
// template, and adds job-name and controller-uid to that map after admission.
// A label of Sexton's would prevent the default, and any patch parts the two maps.

// takesTemplateLabels reports whether a request creates such a Job. One that was
// given the same labels as its template looks no different by now.
func takesTemplateLabels(req *admissionv1.AdmissionRequest, w write) bool {
	if w.old != nil || req.Kind.Group != batchv1.GroupName || req.Kind.Kind != "Job" {
		return false
	}
	var job batchv1.Job
	return json.Unmarshal(req.Object.Raw, &job) == nil && maps.Equal(job.Labels, job.Spec.Template.Labels) && !link.Marked(w.object)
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
