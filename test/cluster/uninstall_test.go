//go:build cluster

package cluster

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// marked makes objects with every sort of mark that Sexton leaves: finalizers,
// a note, a reference link, a label link and a witness.
func (c *cluster) marked() []*harness.Object {
	c.t.Helper()
	account := c.Account(c.shop, "operator")
	account.Grant(c.shop, c.memcached.Rights())
	cache := account.AddFinalizer(c.Create(c.memcached.New(c.shop, "cache")), operatorFinalizer)
	c.t.Cleanup(func() {
		// No operator will, and the namespace would outlive the test.
		unblock := client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`))
		must(c.t, client.IgnoreNotFound(c.API.Patch(c.afterwards(), cache, unblock)))
	})
	byReference := c.Create(harness.ConfigMap(c.shop, "by-reference", harness.NamesOwner(cache)))
	byLabel := c.dependentByLabel(cache, "by-label")
	if !harness.Held(cache) || cache.GetAnnotations()[v1alpha1.AddedByKey] == "" ||
		!harness.References(byReference, cache) || !harness.Linked(byLabel, cache) {
		c.t.Fatalf("a mark is missing:\n%v\n%v\n%v", cache, byReference, byLabel)
	}
	c.Eventually("the owner has a witness", func() bool { return len(c.witnesses()) > 0 })
	return []*harness.Object{cache, byReference, byLabel}
}

// dependentByLabel looks applied by Argo CD, so it gets no reference and only Sexton can collect it.
func (c *cluster) dependentByLabel(owner *harness.Object, name string) *harness.Object {
	c.t.Helper()
	return c.Create(harness.ConfigMap(c.shop, name, harness.NamesOwner(owner),
		harness.Annotation("argocd.argoproj.io/tracking-id", "shop:/ConfigMap:"+c.shop+"/"+name)))
}

func (c *cluster) witnesses() []harness.Object {
	c.t.Helper()
	return c.List(harness.Build(&coordinationv1.Lease{}, c.shop, ""), client.HasLabels{v1alpha1.WitnessKey})
}

// marksOn lists what Sexton has left on the objects, which must all still exist.
func (c *cluster) marksOn(objects []*harness.Object) []string {
	c.t.Helper()
	var marks []string
	for _, object := range objects {
		object = c.Get(object)
		harness.Annotation(v1alpha1.OwnerKey, "")(object) // That one is the user's.
		// Only a purge removes the note.
		harness.Annotation(v1alpha1.AddedByKey, "")(object)
		left, err := json.Marshal([]any{
			object.GetFinalizers(),
			object.GetLabels(),
			object.GetAnnotations(),
			object.GetOwnerReferences(),
		})
		must(c.t, err)
		if strings.Contains(string(left), v1alpha1.Prefix) || len(object.GetOwnerReferences()) > 0 {
			marks = append(marks, fmt.Sprintf("%s: %s", harness.Describe(object), left))
		}
	}
	for _, witness := range c.witnesses() {
		marks = append(marks, harness.Describe(&witness))
	}
	return marks
}

// expectNoTrace allows only the CRD, its records and the notes to remain.
func (c *cluster) expectNoTrace(objects []*harness.Object) {
	c.t.Helper()
	if marks := c.marksOn(objects); len(marks) > 0 {
		c.t.Errorf("left behind:\n%s", strings.Join(marks, "\n"))
	}
	for _, kind := range []client.Object{
		&admissionv1.MutatingWebhookConfiguration{}, &admissionv1.ValidatingWebhookConfiguration{},
		&rbacv1.ClusterRole{}, &rbacv1.ClusterRoleBinding{},
		&admissionv1.ValidatingAdmissionPolicy{}, &admissionv1.ValidatingAdmissionPolicyBinding{},
		&appsv1.Deployment{}, &batchv1.Job{}, &corev1.Pod{}, &corev1.Service{}, &corev1.ServiceAccount{},
		&corev1.Secret{}, &corev1.ConfigMap{}, &coordinationv1.Lease{}, &rbacv1.Role{}, &rbacv1.RoleBinding{},
	} {
		example := harness.Build(kind, system, "")
		c.Eventually("no "+example.GetKind()+" of Sexton's is left", func() bool {
			return !slices.ContainsFunc(c.List(example), func(o harness.Object) bool {
				return strings.HasPrefix(o.GetName(), "sexton")
			})
		})
	}
	c.Survive(objects...)
}

func TestUninstallLeavesOnlyTheRecordsAndANewInstallWorks(t *testing.T) {
	eachHelm(t, func(t *testing.T, helm string) {
		c := connect(t, harness.Set("release-after", "2s"))
		r := c.install(helm)
		objects := c.marked()
		released := c.Create(c.memcached.New(c.shop, "released", harness.Finalizer(operatorFinalizer)))
		c.Delete(released)
		c.AwaitPhase(released, v1alpha1.PhaseFinished)

		r.helm("uninstall", "sexton", "--wait")

		c.expectNoTrace(objects)
		if c.Record(released) == nil {
			t.Error("the record went with the chart")
		}
		c.install(helm).helm("test", "sexton")
		c.Delete(c.Await(objects[0], "has the finalizer again", harness.Held))
		c.AwaitGone(objects...)
	})
}

func TestUninstallWithEveryReplicaDeadFreesTerminatingOwners(t *testing.T) {
	c := connect(t)
	r := c.install(*helm4)
	// Before any owner has an operator's finalizer, so that this one gets Sexton's alone.
	stuck := c.Create(c.memcached.New(c.shop, "stuck"))
	objects := c.marked()
	c.crashEveryReplica()
	c.Delete(stuck)
	c.Get(stuck)

	r.helm("uninstall", "sexton", "--wait")

	c.AwaitGone(stuck)
	c.expectNoTrace(objects)
}

func TestOffSwitchTakesEveryMarkBack(t *testing.T) {
	c := connect(t)
	r := c.install(*helm4)
	objects := c.marked()

	r.upgrade("mode=off")

	c.Eventually("every mark is taken back", func() bool { return len(c.marksOn(objects)) == 0 })
	c.Survive(objects...)
	if c.webhookAnswers() {
		t.Error("new owners still get the finalizer")
	}
}

func (c *cluster) kustomize(dir string) []*harness.Object {
	c.t.Helper()
	kustomizer := krusty.MakeKustomizer(krusty.MakeDefaultOptions())
	built, err := kustomizer.Run(filesys.MakeFsOnDisk(), filepath.Join(harness.Root(c.t), "config", dir))
	must(c.t, err)
	manifest, err := built.AsYaml()
	must(c.t, err)
	withImage := strings.ReplaceAll(string(manifest), "image: sexton\n", "image: "+*image+"\n")
	objects, err := harness.ParseObjects(strings.NewReader(withImage))
	must(c.t, err)
	return objects
}

func TestKustomizeInstallsAndUninstalls(t *testing.T) {
	c := connect(t)
	// The namespace and the CRD outlast every test, and the chart must find the CRD its own.
	installed := slices.DeleteFunc(c.kustomize("default"), func(o *harness.Object) bool {
		return o.GetKind() == "Namespace" || o.GetKind() == "CustomResourceDefinition" && c.Find(o) != nil
	})
	c.deleteAfterwards(installed...)
	t.Cleanup(c.showPodsIfFailed)
	for _, object := range installed {
		c.Create(object)
	}
	c.awaitService()
	objects := c.marked()

	job := c.Create(c.kustomize("uninstall")[0])
	c.deleteAfterwards(job)
	c.Await(job, "has succeeded", func(o *harness.Object) bool {
		succeeded, _, _ := unstructured.NestedInt64(o.Object, "status", "succeeded")
		return succeeded > 0
	})
	for _, object := range append(installed, job) {
		if c.Find(object) != nil {
			c.Delete(object)
		}
	}

	c.expectNoTrace(objects)
}
