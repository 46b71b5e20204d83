package compat

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// An arena is the cluster with every site in it. All sites go through each phase together.
type arena struct {
	*harness.Env
	t     *testing.T
	sites []*site
	// kinds are the owners', by API group.
	kinds                        map[string]*harness.Kind
	kustomizations, applications *harness.Kind
}

func newArena(t *testing.T) *arena {
	a := &arena{Env: harness.Private(t), t: t, kinds: map[string]*harness.Kind{}}
	takeTurn(t)
	a.PlainNamespace(operatorsNamespace)
	a.PlainNamespace(enginesNamespace)
	a.kustomizations = a.Kind("Kustomization", harness.InGroup(fluxGroup), harness.NotOptedIn())
	inArgosVersion := harness.EditCRD(func(crd *apiextensionsv1.CustomResourceDefinition) {
		crd.Spec.Versions[0].Name = argoVersion
	})
	a.applications = a.Kind("Application", harness.InGroup(argoGroup), harness.NotOptedIn(), inArgosVersion)
	return a
}

// kindFor shares kinds among sites where it can, because each CRD slows every namespace's deletion.
func (a *arena) kindFor(s *site) *harness.Kind {
	group := "example.com"
	options := []harness.KindOption{harness.NotOptedIn()}
	if s.setup.clusterScoped {
		group = "cluster." + group
		options = append(options, harness.ClusterScoped())
	}
	if s.way.deletesCRD {
		group = s.way.id + "." + group
	}
	switch {
	case s.control:
		group = "control." + group
	case s.way.deletesCRD && s.setup.beforeOptIn:
		// A newer owner would protect the CRD for the older one.
		group = "older." + group
	case s.abandonsOwners():
		// The other sites' operators have rights on their whole kind, and would count as this one's successors.
		group = "abandoned." + group
	}
	if a.kinds[group] == nil {
		a.kinds[group] = a.Kind("Database", append(options, harness.InGroup(group))...)
	}
	return a.kinds[group]
}

// each runs a step for the sites that it applies to, a few at a time.
func (a *arena) each(applies func(*site) bool, step func(*site)) {
	var group errgroup.Group
	group.SetLimit(4)
	failedBefore := a.t.Failed()
	for _, s := range a.sites {
		if applies(s) {
			group.Go(func() error {
				step(s)
				return nil
			})
		}
	}
	_ = group.Wait() // A step fails the test itself.
	if a.t.Failed() && !failedBefore {
		a.t.FailNow()
	}
}

func everySite(*site) bool { return true }

// install sets up every site, and returns once Sexton guards the operators.
func (a *arena) install() {
	// A new collector knows every kind. Kubernetes' controllers get their usual accounts, and the
	// namespace controller gets no more workers than two cores can serve beside the webhooks.
	err := a.Plane.RestartControllerManager("--use-service-account-credentials", "--concurrent-namespace-syncs=2")
	if err != nil {
		a.t.Fatalf("restarting the controller manager: %v", err)
	}
	comesFirst := func(s *site) bool { return s.control || s.setup.beforeOptIn }
	a.each(everySite, func(s *site) {
		for _, namespace := range s.namespaces {
			s.Create(namespace)
		}
	})
	a.each(comesFirst, (*site).install)
	a.optIn()
	a.each(func(s *site) bool { return !comesFirst(s) }, (*site).install)

	guarded := map[*site]bool{}
	a.await(func(s *site, _ survey) string {
		if s.control || guarded[s] {
			return ""
		}
		a.Warnings()
		err := a.API.Delete(a.t.Context(), s.deployment.DeepCopy(), client.DryRunAll)
		guarded[s] = err != nil || len(a.Warnings()) > 0
		return unless(guarded[s], "Sexton does not know the operator")
	})
	a.CatchUp()
}

// optIn makes the two opt-ins, shortens the one clock that the test has to outlast, and starts Sexton.
func (a *arena) optIn() {
	kinds := map[*harness.Kind]bool{}
	for _, s := range a.sites {
		if s.control {
			continue
		}
		kinds[s.kind] = true
		for _, tenant := range s.tenants {
			a.Update(harness.Namespace(tenant), harness.Label(v1alpha1.ModeKey, string(v1alpha1.ModeEnforce)))
		}
	}
	for kind := range kinds {
		a.Update(kind.CRD, harness.Annotation(v1alpha1.ModeKey, string(v1alpha1.ModeEnforce)),
			harness.Annotation(v1alpha1.ReleaseAfterGoneKey, "2s"))
	}
	a.Sexton.Start()
	for kind := range kinds {
		a.AwaitKind(kind)
	}
}

// sextonsGrace is how long Sexton keeps a deleted Secret for an owner that is alive,
// and how long it leaves a deleted namespace to Kubernetes. A clean-up has to outlast both.
const sextonsGrace = 10 * time.Second

// deleteWhileTheCloudIsSlow lets the tools, Kubernetes and Sexton do all that they can before any
// clean-up ends. Otherwise they would race the operator, and a control would end differently from run to run.
func (a *arena) deleteWhileTheCloudIsSlow() {
	// Deleted namespaces keep the API server busy, so they come last.
	losesItsNamespace := func(s *site) bool { return s.isToGo(s.namespaces[0]) }
	first := func(s *site) { s.way.first(s) }
	a.each(func(s *site) bool { return !losesItsNamespace(s) }, first)
	a.each(losesItsNamespace, first)
	graceEnds := time.Now().Add(sextonsGrace + time.Second)
	a.await(func(s *site, v survey) string {
		s.retry(v)
		return cmp.Or(s.pendingForKubernetes(v), unless(time.Now().After(graceEnds), "Sexton's grace has not ended"))
	})
	a.CatchUp()
	// What has changed by now may let an engine's next try through.
	a.await(func(s *site, v survey) string {
		s.retry(v)
		return ""
	})
	a.await((*site).pendingForKubernetes)
}

// letTheOperatorsWork returns once each terminating owner has gone, or hangs for good.
func (a *arena) letTheOperatorsWork() {
	a.await((*site).work)
	a.CatchUp()
}

// finish runs the tools again that were refused, and waits until all has gone that can.
func (a *arena) finish() {
	a.each(func(s *site) bool { return s.refused && s.way.second != nil }, func(s *site) {
		s.refused = false
		s.ranTwice = true
		s.way.second(s)
	})
	a.await(func(s *site, v survey) string {
		s.retry(v)
		if pending := s.work(v); pending != "" || s.hangsForGood() {
			return pending
		}
		return strings.Join(s.leftOver(v), ", ")
	})
	a.CatchUp()
}

// await waits until nothing is pending for any site. If that never happens the
// test goes on, so that the table can show which cells are to blame.
func (a *arena) await(pendingFor func(*site, survey) string) {
	a.t.Helper()
	for deadline := time.Now().Add(harness.Patience); ; time.Sleep(time.Second) {
		v := a.survey()
		var pending []string
		for _, s := range a.sites {
			if what := pendingFor(s, v); what != "" {
				pending = append(pending, s.name+": "+what)
			}
		}
		if len(pending) == 0 {
			return
		}
		if time.Now().After(deadline) {
			a.t.Errorf("gave up waiting:\n%s", strings.Join(pending, "\n"))
			return
		}
	}
}

func unless(done bool, pending string) string {
	if done {
		return ""
	}
	return pending
}

func (s *site) retry(v survey) {
	if s.app != nil && v.find(s.app) != nil {
		s.way.retry(s)
	}
}

// work has the operator try each clean-up, and says which owner is still to go.
func (s *site) work(v survey) string {
	var pending string
	s.cleanupErr = nil
	for _, owner := range s.owners {
		current := v.find(owner)
		if current == nil || current.DeletionTimestamp == nil {
			continue
		}
		if slices.Contains(current.Finalizers, s.finalizer()) {
			s.cleanupErr = errors.Join(s.cleanupErr, s.cleanUp(owner))
		}
		pending = fmt.Sprintf("%s is terminating (%v)", describe(current), s.cleanupErr)
	}
	return unless(s.hangsForGood(), pending)
}

// hangsForGood is true for a control whose operator has lost something. Nobody there releases a finalizer.
func (s *site) hangsForGood() bool { return s.control && s.cleanupErr != nil }

// pendingForKubernetes reads the work of Kubernetes' controllers off the objects, since they have no barrier.
func (s *site) pendingForKubernetes(v survey) string {
	for _, namespace := range s.namespaces {
		if v.isTerminating(namespace) && !v.visited[namespace.GetName()] {
			return "the namespace controller has not been through " + namespace.GetName()
		}
	}
	for _, owner := range s.owners {
		doomed := v.isTerminating(s.crd) || v.isTerminating(harness.Namespace(owner.GetNamespace()))
		if doomed && v.find(owner) != nil && !v.isTerminating(owner) {
			return harness.Describe(owner) + " has not been deleted"
		}
	}
	for _, object := range s.contents() {
		current := v.find(object)
		if current != nil && slices.Contains(current.Finalizers, metav1.FinalizerDeleteDependents) {
			return "the garbage collector has not finished with " + describe(current)
		}
	}
	if v.find(s.pod) != nil && v.find(s.deployment) == nil {
		return "the garbage collector has not deleted the operator's pod"
	}
	return ""
}

// A survey is one look at the objects of all sites.
type survey struct {
	objects map[objectKey]*metav1.PartialObjectMetadata
	// visited has the deleted namespaces on which the namespace controller has reported.
	visited map[string]bool
}

type objectKey struct {
	schema.GroupKind
	client.ObjectKey
}

func keyOf(object client.Object) objectKey {
	return objectKey{object.GetObjectKind().GroupVersionKind().GroupKind(), client.ObjectKeyFromObject(object)}
}

func (v survey) find(object *harness.Object) *metav1.PartialObjectMetadata {
	return v.objects[keyOf(object)]
}

func (v survey) isTerminating(object *harness.Object) bool {
	current := v.find(object)
	return current != nil && current.DeletionTimestamp != nil
}

func (a *arena) survey() survey {
	a.t.Helper()
	v := survey{objects: map[objectKey]*metav1.PartialObjectMetadata{}, visited: map[string]bool{}}
	// The reports come first, so that the objects show all that the namespace controller did before them.
	var namespaces corev1.NamespaceList
	if err := a.API.List(a.t.Context(), &namespaces); err != nil {
		a.t.Fatalf("listing namespaces: %v", err)
	}
	for _, namespace := range namespaces.Items {
		v.visited[namespace.Name] = len(namespace.Status.Conditions) > 0
	}

	kinds := map[schema.GroupVersionKind]bool{}
	for _, s := range a.sites {
		for _, object := range slices.Concat(s.all(), s.toGo, []*harness.Object{s.crd, s.pod}) {
			kinds[object.GroupVersionKind()] = true
		}
	}
	for kind := range kinds {
		list := &metav1.PartialObjectMetadataList{}
		list.SetGroupVersionKind(kind)
		// A kind whose CRD has gone has no objects.
		if err := a.API.List(a.t.Context(), list); client.IgnoreNotFound(err) != nil {
			a.t.Fatalf("listing %s: %v", kind, err)
		}
		for i := range list.Items {
			list.Items[i].SetGroupVersionKind(kind)
			v.objects[keyOf(&list.Items[i])] = &list.Items[i]
		}
	}
	return v
}
