//go:build cluster

package cluster

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	cmutil "github.com/cert-manager/cert-manager/pkg/api/util"
	cmapi "github.com/cert-manager/cert-manager/pkg/apis/certmanager/v1"
	cmmeta "github.com/cert-manager/cert-manager/pkg/apis/meta/v1"
	cmclient "github.com/cert-manager/cert-manager/pkg/client/clientset/versioned/typed/certmanager/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/test/controlplane"
	"sexton.dev/sexton/test/harness"
)

func (c *cluster) authorityIn(secretName string) []byte {
	c.t.Helper()
	var secret corev1.Secret
	must(c.t, c.API.Get(c.t.Context(), client.ObjectKey{Namespace: system, Name: secretName}, &secret))
	return secret.Data["ca.crt"]
}

// expectRotation checks that every replica takes up a new certificate, with no
// restart and no missed create.
func (c *cluster) expectRotation(secretName string, rotate func()) {
	c.t.Helper()
	replicas := c.replicas()
	taken := func(pod corev1.Pod) int { return strings.Count(c.log(system, pod.Name), "Serving a new certificate") }
	// A replica may renew its first certificate right after it starts.
	c.Consistently(harness.Quiet, "the webhook answers", c.webhookAnswers)
	before := map[string]int{}
	for _, pod := range replicas {
		before[pod.Name] = taken(pod)
	}
	c.underLoad(func() {
		rotate()
		for _, pod := range replicas {
			c.Eventually(pod.Name+" serves a new certificate", func() bool {
				// A change to the pod makes the kubelet refresh its volumes now, not within a minute.
				nudge := fmt.Sprintf(`{"metadata": {"annotations": {"nudge": "%d"}}}`, time.Now().Unix()/2)
				c.Patch(harness.Build(&corev1.Pod{}, system, pod.Name), nudge)
				return taken(pod) > before[pod.Name]
			})
		}
		// From here on, only the newest authority can account for an answer.
		c.trustOnly(c.authorityIn(secretName))
	})
	for _, pod := range c.replicas() {
		if restarted(pod) || !ready(pod) {
			c.t.Errorf("%s has restarted or is not ready", pod.Name)
		}
	}
}

func (c *cluster) trustOnly(authority []byte) {
	c.t.Helper()
	must(c.t, retry.RetryOnConflict(retry.DefaultRetry, func() error {
		config := c.webhookConfiguration()
		for i := range config.Webhooks {
			config.Webhooks[i].ClientConfig.CABundle = authority
		}
		return c.API.Update(c.t.Context(), config)
	}))
}

func TestBuiltInAuthorityRotatesByItself(t *testing.T) {
	c := connect(t)
	c.install(*helm4, "tls.source=self-signed", "tls.selfSigned.caLifetime=75s")
	first := string(c.authorityIn("sexton-ca"))

	c.expectRotation("sexton-ca", func() {
		c.Eventually("the authority is replaced", func() bool { return string(c.authorityIn("sexton-ca")) != first })
	})
}

func TestCertificateInAGivenSecretRotates(t *testing.T) {
	c := connect(t)
	issue := func() *harness.Object {
		chain, key, err := cert.GenerateSelfSignedCertKey("sexton."+system+".svc", nil, nil)
		must(t, err)
		certificates, err := cert.ParseCertsPEM(chain)
		must(t, err)
		authority, err := cert.EncodeCertificates(certificates[1])
		must(t, err)
		data := map[string][]byte{"tls.crt": chain, "tls.key": key, "ca.crt": authority}
		return c.Apply(harness.Build(&corev1.Secret{Type: corev1.SecretTypeTLS, Data: data}, system, "given"))
	}
	secret := issue()
	c.deleteAfterwards(secret)
	r := c.install(*helm4, "tls.source=secret", "tls.secretName=given")

	c.expectRotation("given", func() { secret = issue() })

	r.helm("uninstall", "sexton", "--wait")
	c.Untouched(secret)
}

func TestCertManagerIsTakenUpOnceItExistsAndRenews(t *testing.T) {
	c := connect(t)
	r := c.install(*helm4, "tls.source=self-signed")
	api := c.ensureCertManager()
	// Helm must still find cert-manager's kinds when it uninstalls.
	t.Cleanup(r.uninstallIfPresent)

	t.Log("tls.source=auto moves to the chart's own Issuer.")
	c.underLoad(func() { r.upgrade("tls.source=auto") })
	c.expectRotation("sexton-tls", func() { c.renew(api) })

	t.Log("A given issuer takes over.")
	c.createCAIssuer(api, "company")
	c.expectRotation("sexton-tls", func() { r.upgrade("tls.certManager.issuerRef.name=company") })
	if string(c.authorityIn("sexton-tls")) != string(c.authorityIn("company")) {
		t.Error("the certificate is not from the given issuer")
	}
	c.expectRotation("sexton-tls", func() { c.renew(api) })

	objects := c.marked()
	r.helm("uninstall", "sexton", "--wait")
	c.expectNoTrace(objects)
}

// renew does what `cmctl renew` does.
func (c *cluster) renew(api *cmclient.CertmanagerV1Client) {
	c.t.Helper()
	must(c.t, retry.RetryOnConflict(retry.DefaultRetry, func() error {
		certificate, err := api.Certificates(system).Get(c.t.Context(), "sexton", metav1.GetOptions{})
		if err != nil {
			return err
		}
		cmutil.SetCertificateCondition(certificate, certificate.Generation,
			cmapi.CertificateConditionIssuing, cmmeta.ConditionTrue, "ManuallyTriggered", "")
		_, err = api.Certificates(system).UpdateStatus(c.t.Context(), certificate, metav1.UpdateOptions{})
		return err
	}))
}

func (c *cluster) createCAIssuer(api *cmclient.CertmanagerV1Client, name string) {
	c.t.Helper()
	create := func(kind, name string, spec any) *harness.Object {
		content, err := json.Marshal(map[string]any{
			"apiVersion": cmapi.SchemeGroupVersion.String(), "kind": kind, "spec": spec,
			"metadata": metav1.ObjectMeta{Namespace: system, Name: name},
		})
		must(c.t, err)
		object := &harness.Object{}
		must(c.t, object.UnmarshalJSON(content))
		return c.Create(object)
	}
	c.deleteAfterwards(
		create(cmapi.IssuerKind, name+"-root", cmapi.IssuerConfig{SelfSigned: &cmapi.SelfSignedIssuer{}}),
		create(cmapi.CertificateKind, name, cmapi.CertificateSpec{
			IsCA: true, CommonName: name, SecretName: name, IssuerRef: cmmeta.IssuerReference{Name: name + "-root"},
		}),
		create(cmapi.IssuerKind, name, cmapi.IssuerConfig{CA: &cmapi.CAIssuer{SecretName: name}}),
		harness.Secret(system, name),
	)
	c.Eventually("the issuer is ready", func() bool {
		issuer, err := api.Issuers(system).Get(c.t.Context(), name, metav1.GetOptions{})
		must(c.t, err)
		return cmutil.IssuerHasCondition(issuer, cmapi.IssuerCondition{
			Type:   cmapi.IssuerConditionReady,
			Status: cmmeta.ConditionTrue,
		})
	})
}

// ensureCertManager uses the cluster's own, or else installs the CRDs of the Go
// module and runs its controllers beside the test.
func (c *cluster) ensureCertManager() *cmclient.CertmanagerV1Client {
	c.t.Helper()
	api, err := cmclient.NewForConfig(c.Plane.Config)
	must(c.t, err)
	if c.Find(harness.Build(&apiextensionsv1.CustomResourceDefinition{}, "", "certificates.cert-manager.io")) != nil {
		return api
	}
	module, err := exec.CommandContext(c.t.Context(), "go", "list", "-m",
		"-f", "{{.Dir}}", "github.com/cert-manager/cert-manager").Output()
	must(c.t, err)
	pattern, err := filepath.Rel(harness.Root(c.t),
		filepath.Join(strings.TrimSpace(string(module)), "deploy", "crds", "*.yaml"))
	must(c.t, err)
	c.deleteAfterwards(c.CreateFrom(pattern)...)
	c.Eventually("cert-manager's API is served", func() bool {
		served, err := c.typed.Discovery().ServerResourcesForGroupVersion(cmapi.SchemeGroupVersion.String())
		const kindsAndTheirStatus = 8
		return err == nil && len(served.APIResources) == kindsAndTheirStatus
	})

	logPath := filepath.Join(c.t.TempDir(), "cert-manager.log")
	process, err := controlplane.StartProcess(*certManager, []string{*kubeconfig}, nil, logPath)
	must(c.t, err)
	c.t.Cleanup(func() {
		process.Kill()
		if log, _ := os.ReadFile(logPath); c.t.Failed() {
			c.t.Logf("cert-manager:\n%s", log)
		}
	})
	return api
}
