package main

import (
	"net"
	"os"
	"os/exec"
	"path"
	"path/filepath"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/test/controlplane"
	"sexton.dev/sexton/test/harness"
)

// startBaseline builds and runs a program of test/bench/baseline.
func (c *cluster) startBaseline(name string, args ...string) *controlplane.Process {
	path := filepath.Join(c.Plane.Dir, name)
	build := exec.CommandContext(c.Context(), "go", "build", "-ldflags=-w", "-o", path, "./test/bench/baseline/"+name)
	build.Dir = harness.Root(c)
	if output, err := build.CombinedOutput(); err != nil {
		c.Fatalf("building the baseline %s: %v\n%s", name, err, output)
	}
	return c.startProgram(path, args...)
}

func (c *cluster) startProgram(path string, args ...string) *controlplane.Process {
	env := []string{"KUBECONFIG=" + c.Plane.Kubeconfig, "KUBECACHEDIR=" + filepath.Join(c.Plane.Dir, "cache")}
	program, err := controlplane.StartProcess(path, args, env, c.logOf(path))
	c.must(err, "starting a program")
	c.Cleanup(program.Kill)
	return program
}

func (c *cluster) logOf(program string) string {
	return filepath.Join(c.Plane.Dir, filepath.Base(program)+".log")
}

func (c *cluster) freeAddress() string {
	address, err := controlplane.FreeAddress()
	c.must(err, "choosing a port")
	return address
}

func (c *cluster) startBareManager() process {
	address := c.freeAddress()
	manager := c.startBaseline("manager", "-metrics-bind-address="+address)
	serving := controlplane.Answers("http://" + address + "/metrics")
	c.must(manager.Await(c.Context(), serving), "starting the bare manager")
	return manager
}

// The baseline's webhook serves each of these namespaces under its name.
const fixedNamespace, readingNamespace = "fixed", "read"

// startFixedWebhook returns once the webhook patches what is created in both namespaces.
// In readingNamespace, the webhook first reads an owner.
func (c *cluster) startFixedWebhook(owner *harness.Object) process {
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	c.must(err, "making a certificate")
	for name, content := range map[string][]byte{"tls.crt": certificate, "tls.key": key} {
		c.must(os.WriteFile(filepath.Join(c.Plane.Dir, name), content, 0o600), "writing "+name)
	}
	address := c.freeAddress()
	_, port, err := net.SplitHostPort(address)
	c.must(err, "choosing a port")
	owners := path.Join("/apis", owner.GetAPIVersion(), "namespaces", owner.GetNamespace(), c.kind.Plural)
	webhook := c.startBaseline("webhook", "-port="+port, "-cert-dir="+c.Plane.Dir, "-read="+owners+"/"+owner.GetName())

	for _, namespace := range []string{fixedNamespace, readingNamespace} {
		c.PlainNamespace(namespace)
		byName := map[string]string{corev1.LabelMetadataName: namespace}
		c.Create(harness.Build(&admissionv1.MutatingWebhookConfiguration{Webhooks: []admissionv1.MutatingWebhook{{
			Name: "baseline.example.com",
			ClientConfig: admissionv1.WebhookClientConfig{
				URL:      new("https://" + address + "/" + namespace),
				CABundle: certificate,
			},
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: byName},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{admissionv1.Create},
				Rule: admissionv1.Rule{
					APIGroups:   []string{"", c.kind.Group},
					APIVersions: []string{"*"},
					Resources:   []string{"configmaps", c.kind.Plural},
				},
			}},
			FailurePolicy:           new(admissionv1.Ignore),
			SideEffects:             new(admissionv1.SideEffectClassNone),
			AdmissionReviewVersions: []string{"v1"},
		}}}, "", namespace))
		c.Eventually("the baseline's webhook answers", func() bool {
			return hasFinalizer(c.Create(harness.ConfigMap(namespace, "probe"), client.DryRunAll))
		})
	}
	return webhook
}

func hasFinalizer(object *harness.Object) bool { return len(object.GetFinalizers()) > 0 }
