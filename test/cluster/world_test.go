//go:build cluster

package cluster

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// This file builds what the guides speak of, under the names that they show: the kind memcacheds.cache.example.com,
// its operator in ops, and the namespace shop. So the guides take turns.

// attachAlone waits until nothing of an earlier test would show in a command's output.
func attachAlone(t *testing.T) *cluster {
	t.Helper()
	c := attach(t)
	c.awaitNoTrace()
	return c
}

func (c *cluster) awaitNoTrace() {
	c.t.Helper()
	c.Eventually("earlier tests' kinds and namespaces have gone", func() bool {
		var crds apiextensionsv1.CustomResourceDefinitionList
		must(c.t, c.API.List(c.t.Context(), &crds))
		var namespaces corev1.NamespaceList
		must(c.t, c.API.List(c.t.Context(), &namespaces))
		isExample := func(crd apiextensionsv1.CustomResourceDefinition) bool {
			return strings.HasSuffix(crd.Name, ".example.com")
		}
		isGoing := func(namespace corev1.Namespace) bool { return namespace.DeletionTimestamp != nil }
		return !slices.ContainsFunc(crds.Items, isExample) && !slices.ContainsFunc(namespaces.Items, isGoing)
	})
	if err := c.API.DeleteAllOf(c.t.Context(), &v1alpha1.Cleanup{}); !meta.IsNoMatchError(err) {
		must(c.t, client.IgnoreNotFound(err))
	}
}

// newWorld makes the kind and the namespaces shop and ops. Nothing is opted in.
func newWorld(t *testing.T) *cluster {
	t.Helper()
	c := attachAlone(t)
	c.memcached = c.Kind("Memcached", harness.NotOptedIn())
	c.shop = c.PlainNamespace("shop")
	c.deleteAfterwards(harness.Namespace(c.shop), harness.Namespace(c.PlainNamespace("ops")), c.memcached.CRD)
	t.Cleanup(c.dropOwners)
	return c
}

// dropOwners ends the deletions that no operator will, and that would outlive the test.
func (c *cluster) dropOwners() {
	s := c.newShell()
	s.sh(`kubectl annotate crd ` + c.memcached.Name + ` sexton.dev/mode-
		kubectl delete deployments -n ops --all
		kubectl delete memcacheds -A --all --wait=false`)
	// An owner may go between the list and its patch.
	_, _ = s.try(`kubectl get memcacheds -A -o yaml |
		kubectl patch -f - --type merge -p '{"metadata": {"finalizers": null}}'`)
}

// optIn returns once the webhook serves the kind in shop.
func (c *cluster) optIn(edits ...harness.Edit) {
	c.t.Helper()
	c.Update(harness.Namespace(c.shop), harness.Label(v1alpha1.ModeKey, "enforce"))
	c.Update(c.memcached.CRD, append(edits, harness.Annotation(v1alpha1.ModeKey, "enforce"))...)
	c.awaitService()
}

func setting(key, value string) harness.Edit { return harness.Annotation(v1alpha1.Prefix+key, value) }

var declared = setting("operator", "ops/memcached-operator")

// runOperator starts the cloud's operator in home, with owners in shop, and returns its Deployment and those.
func (s tenant) runOperator(home string, names ...string) (deployment *harness.Object, owners []*harness.Object) {
	s.t.Helper()
	for _, name := range names {
		owners = append(owners, s.memcached.New(s.shop, name,
			harness.Field("spec.credentials.name", "credentials"), harness.Field("spec.instanceID", "mc-"+name+"-01")))
	}
	operator := s.operator(home)
	s.createAll(operator, s.credentials(), owners)
	s.awaitDatabases(owners)
	s.awaitOperatorPod(home)
	for i, owner := range owners {
		owners[i] = s.Get(owner)
	}
	return operator[len(operator)-1], owners
}

func (c *cluster) awaitOperatorPod(home string) {
	c.t.Helper()
	c.Eventually("the operator is ready", func() bool {
		return every(c.pods(home, client.MatchingLabels{"app": cloudOperator}), ready)
	})
}

func (c *cluster) awaitNoOperatorPod() {
	c.t.Helper()
	c.Eventually("the operator has stopped", func() bool { return len(c.pods("ops", nil)) == 0 })
}

func (c *cluster) awaitHeld(owner *harness.Object) *harness.Object {
	c.t.Helper()
	return c.Await(owner, "has Sexton's finalizer", harness.Held)
}

func (c *cluster) awaitLink(dependent, owner *harness.Object) *harness.Object {
	c.t.Helper()
	return c.Await(dependent, "is linked", func(o *harness.Object) bool { return harness.Linked(o, owner) })
}

// awaitOutput waits until a command that changes nothing prints a text.
func (s *shell) awaitOutput(command, text string) {
	s.t.Helper()
	s.Eventually(command+" prints "+text, func() bool {
		output, _ := s.try(command)
		return strings.Contains(words(output), text)
	})
}

// awaitHealth waits out the moment in which a new Service refuses connections.
func (s *shell) awaitHealth() {
	s.t.Helper()
	s.awaitRollout()
	s.awaitOutput("kubectl sexton status --exit-code && echo healthy", "healthy")
}
