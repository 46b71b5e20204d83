package e2e

import (
	"maps"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

func job(namespace, name string, edits ...harness.Edit) *harness.Object {
	pod := corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{Name: "main", Image: "never-pulled"}}}
	return harness.Build(&batchv1.Job{Spec: batchv1.JobSpec{Template: corev1.PodTemplateSpec{Spec: pod}}}, namespace, name, edits...)
}

func othersLabelKeys(object *harness.Object) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(object.GetLabels())), func(key string) bool { return strings.HasPrefix(key, v1alpha1.Prefix) })
}

func TestJobGetsTheLabelsThatItWouldWithoutSexton(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName, labelLinksOnly)
	repairing := s.Kind("Redis", harness.Declare(s.operator))
	plain := s.PlainNamespace("plain")
	cache, redis := s.owner("cache"), s.Create(repairing.New(s.namespace, "redis"))
	inTemplate := harness.Field("spec.template.metadata.labels.app", "backup")
	generated := func(o *harness.Object) {
		o.SetGenerateName(o.GetName() + "-")
		o.SetName("")
	}

	var jobs []*harness.Object
	for name, edits := range map[string][]harness.Edit{
		"cache-bare":               nil,
		"cache-template":           {inTemplate},
		"cache-generated":          {generated},
		"cache-generated-template": {generated, inTemplate},
		"cache-own":                {inTemplate, harness.Label("team", "shop")},
		"repaired":                 {inTemplate, harness.MisownedBy(redis)},
	} {
		want := othersLabelKeys(s.operator.Create(job(plain, name, edits...)))
		created := s.operator.Create(job(s.namespace, name, edits...))
		settled := s.Await(created, "is linked", func(o *harness.Object) bool { return harness.Linked(o, cache) || harness.References(o, redis) })
		for _, version := range []*harness.Object{created, settled} {
			if got := othersLabelKeys(version); !slices.Equal(got, want) {
				t.Errorf("%s has the labels %q, and without Sexton %q", name, got, want)
			}
		}
		annotations := settled.GetAnnotations()
		delete(annotations, v1alpha1.RepairedKey)
		if len(annotations) > 0 {
			t.Errorf("%s keeps the annotations %v", name, annotations)
		}
		jobs = append(jobs, created)
	}

	s.Delete(cache)
	s.Delete(redis)
	s.AwaitGone(jobs...)
}
