package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

const (
	cloudGroup = "cloud.example.com"
	cloudPairs = 20
)

type stuckNamespace struct {
	services, bindings *harness.Kind
}

func (stuckNamespace) introduce() (title, background string) {
	return "The namespace that is stuck after an uninstall", fmt.Sprintf(
		`An operator keeps running out of memory, and somebody uninstalls it. Its finalizers
remain on %d cloud Services and their Bindings. Then their namespace is deleted.`, cloudPairs)
}

func (n stuckNamespace) install(s shell, name string) *harness.Operator {
	operator := s.Operator(s.PlainNamespace(name), "cloud-operator")
	operator.Grant("", n.services.Rights(), n.bindings.Rights())
	return operator
}

func (n stuckNamespace) play(s shell, operator *harness.Operator, namespace string) {
	for i := range cloudPairs {
		name := fmt.Sprintf("db-%02d", i)
		service := s.Create(n.services.New(namespace, name, harness.Field("spec.plan", "standard")))
		operator.AddFinalizer(service, "service."+cloudGroup)
		operator.SetStatus(service, map[string]any{"instanceID": fmt.Sprintf("crn:db:%04d", 7100+i)})
		binding := s.Create(n.bindings.New(namespace, name, harness.Field("spec.serviceName", name)))
		operator.AddFinalizer(binding, "binding."+cloudGroup)
	}
	operator.CrashLoop()
	s.say("The operator is crash-looping. Now it is uninstalled.")
	operator.Uninstall()
	s.kubectl("delete", "namespace", namespace, "--wait=false")
}

func (n stuckNamespace) without(s shell) {
	namespace := s.PlainNamespace("team")
	n.play(s, n.install(s, "cloud-system"), namespace)
	// Kubernetes waits five seconds before it deletes anything in the namespace.
	for _, kind := range []*harness.Kind{n.services, n.bindings} {
		for _, object := range s.List(kind.New(namespace, "")) {
			s.Await(&object, "is terminating", harness.Terminating)
		}
	}
	s.stays(harness.Namespace(namespace))
	s.say("%s later the namespace is still there, and it always will be.", longEnough)
	s.kubectl("get", "namespace", namespace)
	s.say("Sexton's kubectl plugin needs nothing in the cluster, and can say why.")
	why := s.plugin("why", "namespace/"+namespace)
	s.expect(strings.Contains(why, "service."+cloudGroup), "the plugin names the finalizer")
}

func (n stuckNamespace) with(s shell) {
	operator := n.install(s, "cloud-system2")
	s.say("The deadline for an operator that is gone is normally two minutes.")
	s.optIn(n.services, "release-after-gone=3s")
	s.optIn(n.bindings, "release-after-gone=3s", "owned-by="+n.services.Name+"=.spec.serviceName")
	namespace := s.optedInNamespace("team2", n.services)
	n.play(s, operator, namespace)
	start := time.Now()
	s.AwaitGone(harness.Namespace(namespace))
	s.say("The namespace was gone after %s.", since(start))

	withID := slices.DeleteFunc(s.Records(n.services), func(record v1alpha1.Cleanup) bool {
		return !strings.Contains(s.Manifest(&record), "crn:db:")
	})
	s.expect(len(withID) == cloudPairs, "each Service has a record with its cloud ID")
	s.say("Nobody deleted the cloud's side. The records say what may have leaked.")
	s.expect(strings.Contains(s.pluginHead(9, "leaks", "-n", namespace), "crn:db:7100"), "leaks shows the cloud IDs")
	n.restore(s, namespace, withID[0])
}

// restore undoes one of the releases.
func (n stuckNamespace) restore(s shell, namespace string, record v1alpha1.Cleanup) {
	s.say("The operator is installed again, and gets one of its Services back.")
	operator := n.install(s, "cloud-system3")
	s.kubectl("create", "namespace", namespace)
	operator.FollowReplicas()
	s.plugin("restore", record.Name, "--yes", "--wait=false")
	service := s.Get(n.services.New(namespace, record.Spec.Owner.Name))
	id, _, _ := unstructured.NestedString(service.Object, "status", "instanceID")
	s.expect(harness.Terminating(service) && id != "", "the operator finds a deleted Service with its cloud ID")
	s.say("The operator deletes %s in the cloud, and removes its finalizer.", id)
	operator.RemoveFinalizer(service, "service."+cloudGroup)
	s.AwaitGone(service)
	s.say("The same command now only reports how the restore ended.")
	s.plugin("restore", record.Name)
	s.expect(!strings.Contains(s.pluginHead(1, "leaks", "-n", namespace), id), "it has left the list of leaks")
}
