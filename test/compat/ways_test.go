package compat

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// A way is how a person or a tool deletes an operator, its resources or what they need.
type way struct {
	// id names its subtests and its objects. title is its row in docs/reference/compatibility.md.
	id, title string

	// mark, if set, is what a GitOps engine writes into each object that it applies.
	mark func(*site, *harness.Object)
	// app, if set, builds that engine's own resource.
	app func(*site) *harness.Object
	// chart, if set, picks the objects that Helm installs.
	chart func(manifests) []*harness.Object

	// removes picks the objects that are meant to go, with all that is in a namespace among them.
	// Every other object is meant to stay, and so is the database of an owner that stays.
	removes func(manifests) []*harness.Object
	// first is done while the operator's clean-up cannot finish.
	first func(*site)
	// retry, if set, is an engine's reconcile, which is repeated while its app exists.
	retry func(*site)
	// second, if set, is what a person does after a refusal, once the clean-up has had its time.
	second func(*site)

	// spread gives the operator a namespace apart from that of an owner's credentials, in every setup.
	spread bool
	// deletesCRD gives the way kinds of its own.
	deletesCRD bool
	// operatorFirst is true if the operator is deleted by name before the owners, and by no app's removal.
	operatorFirst bool
}

var ways = []*way{
	{
		id:      "namespace",
		title:   "The namespace",
		removes: namespacesAndOwners,
		first:   deleteNamespaces,
	},
	{
		id:      "two-namespaces",
		title:   "Two namespaces at once, one of them the operator's",
		removes: namespacesAndOwners,
		first:   deleteNamespaces,
		spread:  true,
	},
	{
		id:            "bundle",
		title:         "`kubectl delete -f` of a bundle, Namespace first",
		removes:       manifests.all,
		first:         deleteBundle,
		second:        deleteBundle,
		operatorFirst: true,
	},
	{
		id:      "reversed-bundle",
		title:   "`kubectl delete -f` of a bundle, resource first",
		removes: manifests.all,
		first:   deleteReversedBundle,
		second:  deleteReversedBundle,
	},
	{
		id:      "helm",
		title:   "`helm uninstall`",
		chart:   manifests.contents,
		removes: manifests.contents,
		first:   helmUninstall,
		second:  helmUninstall,
	},
	{
		id:      "flux",
		title:   "Flux removes a Kustomization, with its Namespace",
		mark:    markForFlux,
		app:     kustomization,
		removes: manifests.all,
		first:   deleteApp,
		retry:   finalizeKustomization,
	},
	{
		id:      "argo",
		title:   "Argo CD removes an Application",
		mark:    markForArgo,
		app:     application,
		removes: manifests.contents,
		first:   deleteApp,
		retry:   finalizeApplication,
	},
	{
		id:         "crd",
		title:      "The CRD, to be rid of its resources",
		removes:    func(m manifests) []*harness.Object { return append(slices.Clone(m.owners), m.crd) },
		first:      func(s *site) { s.kubectlDelete(s.crd) },
		second:     insistOnTheCRD,
		deletesCRD: true,
	},
	{
		id:         "crd-by-mistake",
		title:      "The CRD, by mistake, along with the operator",
		removes:    manifests.operator,
		first:      func(s *site) { s.kubectlDelete(slices.Insert(s.operator(), 0, s.crd)...) },
		deletesCRD: true,
	},
	{
		id:      "upgrade",
		title:   "`helm upgrade` renames the operator, its rights and the credentials",
		chart:   manifests.contents,
		removes: func(m manifests) []*harness.Object { return slices.Concat(m.operator(), m.credentials) },
		first:   helmUpgrade,
	},
	{
		id:    "new-operator",
		title: "Helm reinstalls the operator",
		chart: manifests.operator,
		first: helmReinstall,
	},
	{
		id:    "new-credentials",
		title: "Helm reinstalls the credentials",
		chart: func(m manifests) []*harness.Object { return m.credentials },
		first: helmReinstall,
	},
}

func namespacesAndOwners(m manifests) []*harness.Object { return slices.Concat(m.namespaces, m.owners) }

// deleteNamespaces first deletes an owner that is in no namespace, as a person would.
func deleteNamespaces(s *site) {
	if s.setup.clusterScoped {
		s.Delete(s.owners[0])
	}
	for _, namespace := range s.namespaces {
		s.Delete(namespace)
	}
}

func deleteBundle(s *site) { s.kubectlDelete(s.all()...) }

func deleteReversedBundle(s *site) { s.kubectlDelete(reversed(s.all())...) }

func reversed(objects []*harness.Object) []*harness.Object {
	objects = slices.Clone(objects)
	slices.Reverse(objects)
	return objects
}

// insistOnTheCRD takes the way out that the refusal names.
func insistOnTheCRD(s *site) {
	if strings.Contains(s.stderr, v1alpha1.AllowDeleteKey+"=true") {
		// Another site of the kind may have deleted the CRD already.
		patch := client.RawPatch(types.MergePatchType,
			[]byte(`{"metadata": {"annotations": {"`+v1alpha1.AllowDeleteKey+`": "true"}}}`))
		s.must(client.IgnoreNotFound(s.API.Patch(s.t.Context(), s.crd.DeepCopy(), patch)))
	}
	s.kubectlDelete(s.crd)
}

// kubectlDelete does not wait, since the clean-up is waiting for the test.
func (s *site) kubectlDelete(objects ...*harness.Object) {
	var bundle []byte
	for _, object := range objects {
		manifest, err := yaml.Marshal(object.Object)
		s.must(err)
		bundle = slices.Concat(bundle, []byte("---\n"), manifest)
	}
	path := filepath.Join(s.t.TempDir(), "bundle.yaml")
	s.must(os.WriteFile(path, bundle, 0o600))
	s.note(s.Exec(s.Plane.Kubectl(), "delete", "-f", path, "--wait=false", "--ignore-not-found"))
}

// helmApply runs "install" or "upgrade" with the site's present manifests.
func (s *site) helmApply(verb string) harness.Result {
	chart := harness.WriteChart(s.t, s.t.TempDir(), s.way.chart(s.manifests)...)
	// Validating would download the schemas of every kind.
	return s.Helm(verb, "shop", chart, "-n", s.name, "--disable-openapi-validation")
}

func helmUninstall(s *site) { s.note(s.Helm("uninstall", "shop", "-n", s.name)) }

func helmUpgrade(s *site) {
	s.manifests = s.render("v2")
	s.note(s.helmApply("upgrade"))
	s.startPod()
}

func helmReinstall(s *site) {
	helmUninstall(s)
	s.note(s.helmApply("install"))
	s.startPod()
}

// The engines are imitated: the test makes the calls that they make, in their order.

const (
	enginesNamespace = "gitops"
	fluxGroup        = "kustomize.toolkit.fluxcd.io"
	fluxFinalizer    = "finalizers.fluxcd.io"
	argoGroup        = "argoproj.io"
	argoVersion      = "v1alpha1"
	argoFinalizer    = "resources-finalizer.argocd.argoproj.io"
)

func deleteApp(s *site) {
	s.Delete(s.app)
	s.way.retry(s)
}

func kustomization(s *site) *harness.Object {
	return s.kustomizations.New(enginesNamespace, s.name,
		harness.Finalizer(fluxFinalizer), harness.Field("spec.prune", true))
}

func markForFlux(s *site, object *harness.Object) {
	harness.Label(fluxGroup+"/name", s.name)(object)
	harness.Label(fluxGroup+"/namespace", enginesNamespace)(object)
}

// finalizeKustomization deletes custom resources first and Namespaces last. Flux waits for
// none of them, goes on after a refusal, and has finished once no call fails.
func finalizeKustomization(s *site) {
	if s.deleteEach(reversed(s.all()), client.PropagationPolicy("Background")) {
		s.RemoveFinalizer(s.app, fluxFinalizer)
	}
}

func application(s *site) *harness.Object {
	return s.applications.New(enginesNamespace, s.name, harness.Finalizer(argoFinalizer))
}

func markForArgo(s *site, object *harness.Object) {
	if object.GetKind() == "Namespace" {
		return
	}
	kind := object.GroupVersionKind()
	id := s.name + ":" + kind.Group + "/" + kind.Kind + ":" + object.GetNamespace() + "/" + object.GetName()
	harness.Annotation("argocd.argoproj.io/tracking-id", id)(object)
}

// finalizeApplication deletes in the foreground, and does nothing while an object is terminating.
// Argo CD sends its calls all at once. Here they arrive in the worst order, with the owner last.
func finalizeApplication(s *site) {
	var left []*harness.Object
	for _, object := range s.contents() {
		if current := s.Find(object); current != nil {
			left = append(left, current)
		}
	}
	switch {
	case len(left) == 0:
		s.RemoveFinalizer(s.app, argoFinalizer)
	case !slices.ContainsFunc(left, harness.Terminating):
		s.deleteEach(left, harness.Foreground)
	}
}

// deleteEach goes on after a refusal, and reports whether there was none.
func (s *site) deleteEach(objects []*harness.Object, policy client.PropagationPolicy) bool {
	passed := true
	for _, object := range objects {
		if err := s.API.Delete(s.t.Context(), object.DeepCopy(), policy); client.IgnoreNotFound(err) != nil {
			s.stderr = err.Error()
			passed = false
		}
	}
	return passed
}
