package chart

import (
	"slices"
	"strings"
	"testing"

	cmapi "github.com/cert-manager/cert-manager/pkg/apis/certmanager/v1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"sexton.dev/sexton/internal/config"
)

func TestChartPassesLint(t *testing.T) {
	t.Parallel()
	_, err := helm(t, everything, "lint", "--strict", chartDir, "--set", "image.repository=sexton,image.tag=dev")
	must(t, err)
}

func TestRenderingTwiceGivesTheSameText(t *testing.T) {
	t.Parallel()
	for _, values := range []string{"tls: {source: self-signed}", everything} {
		first, err := template(t, values)
		must(t, err)
		second, err := template(t, values, "--is-upgrade")
		must(t, err)
		if first != second {
			t.Errorf("GitOps tools would see drift with %s", values)
		}
	}
}

func TestWebhooksFailOpenAndLeaveTheirScopeToSexton(t *testing.T) {
	t.Parallel()
	m := render(t, everything)
	webhooks := as[admissionv1.MutatingWebhookConfiguration](t, m, "MutatingWebhookConfiguration/sexton").Webhooks
	validating := as[admissionv1.ValidatingWebhookConfiguration](t, m, "ValidatingWebhookConfiguration/sexton")
	for _, w := range validating.Webhooks {
		webhooks = append(webhooks, admissionv1.MutatingWebhook{
			Name: w.Name, FailurePolicy: w.FailurePolicy, ClientConfig: w.ClientConfig,
			Rules: w.Rules, MatchConditions: w.MatchConditions, NamespaceSelector: w.NamespaceSelector,
		})
	}
	if len(webhooks) != 5 {
		t.Fatalf("got %d webhooks, want 5", len(webhooks))
	}
	for _, w := range webhooks {
		if *w.FailurePolicy != admissionv1.Ignore {
			t.Errorf("%s fails closed", w.Name)
		}
		if w.Rules != nil || w.MatchConditions != nil || w.NamespaceSelector != nil || w.ClientConfig.CABundle != nil {
			t.Errorf("%s sets a field that Sexton writes: %+v", w.Name, w)
		}
	}
}

func TestEveryPodIsRestrictedWithNoFixedUser(t *testing.T) {
	t.Parallel()
	for name, pod := range pods(t, render(t, "")) {
		outer, inner := pod.Spec.SecurityContext, pod.Spec.Containers[0].SecurityContext
		if !*outer.RunAsNonRoot || outer.SeccompProfile.Type != corev1.SeccompProfileTypeRuntimeDefault ||
			*inner.AllowPrivilegeEscalation || !*inner.ReadOnlyRootFilesystem ||
			!slices.Contains(inner.Capabilities.Drop, "ALL") {
			t.Errorf("%s is not restricted: %+v, %+v", name, outer, inner)
		}
		if outer.RunAsUser != nil || outer.RunAsGroup != nil || outer.FSGroup != nil || inner.RunAsUser != nil {
			t.Errorf("%s fixes a user or a group, which OpenShift refuses", name)
		}
	}
}

func TestSelectorsMatchTheControllerAndNoHook(t *testing.T) {
	t.Parallel()
	m := render(t, everything+"podLabels: {app.kubernetes.io/component: mine}")
	for _, selector := range []map[string]string{
		as[corev1.Service](t, m, "Service/sexton").Spec.Selector,
		as[corev1.Service](t, m, "Service/sexton-metrics").Spec.Selector,
		as[policyv1.PodDisruptionBudget](t, m, "PodDisruptionBudget/sexton").Spec.Selector.MatchLabels,
		as[networkingv1.NetworkPolicy](t, m, "NetworkPolicy/sexton").Spec.PodSelector.MatchLabels,
	} {
		for name, pod := range pods(t, m) {
			matches := labels.SelectorFromSet(selector).Matches(labels.Set(pod.Labels))
			if matches != (name == "controller") {
				t.Errorf("selector %v matches %s: %t", selector, name, matches)
			}
		}
	}
}

func TestUninstallHookNeedsNothingThatCouldHaveKilledThePods(t *testing.T) {
	t.Parallel()
	hook := pods(t, render(t, everything+"extraArgs: [--no-such-flag]"))["uninstall"].Spec
	if len(hook.Volumes) > 0 || slices.Contains(hook.Containers[0].Args, "--no-such-flag") {
		t.Errorf("the hook shares the controller's volumes or arguments: %+v", hook)
	}
}

func TestCRDIsUpgradedWithTheChartAndKept(t *testing.T) {
	t.Parallel()
	const crd = "CustomResourceDefinition/cleanups.sexton.dev"
	got := render(t, "", "--is-upgrade")[crd]
	if got == nil || got.GetAnnotations()["helm.sh/resource-policy"] != "keep" {
		t.Errorf("want a CRD that Helm keeps, got %v", got)
	}
	if render(t, "crds: {install: false}")[crd] != nil {
		t.Error("crds.install=false installs the CRD")
	}
}

func TestCertificateSourceFollowsTheValuesAndTheCluster(t *testing.T) {
	t.Parallel()
	withCertManager := []string{"--api-versions", "cert-manager.io/v1"}
	for name, c := range map[string]struct {
		values         string
		cluster        []string
		secret, issuer string
	}{
		"auto without cert-manager": {},
		"auto with cert-manager":    {cluster: withCertManager, secret: "sexton-tls", issuer: "sexton"},
		"auto with a Secret":        {values: "tls: {secretName: mine}", cluster: withCertManager, secret: "mine"},
		"self-signed":               {values: "tls: {source: self-signed}", cluster: withCertManager},
		"a given issuer": {
			values: "tls: {certManager: {issuerRef: {kind: ClusterIssuer, name: company}}}",
			secret: "sexton-tls",
			issuer: "company",
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := render(t, c.values, c.cluster...)
			var secret, issuer string
			for _, volume := range pods(t, m)["controller"].Spec.Volumes {
				if volume.Secret != nil {
					secret = volume.Secret.SecretName
				}
			}
			if m["Certificate/sexton"] != nil {
				issuer = as[cmapi.Certificate](t, m, "Certificate/sexton").Spec.IssuerRef.Name
			}
			if secret != c.secret || issuer != c.issuer || (m["Issuer/sexton"] != nil) != (c.issuer == "sexton") {
				t.Errorf("got Secret %q, issuer %q and own Issuer %v", secret, issuer, m["Issuer/sexton"])
			}
			args := strings.Join(controller(t, m).Args, " ")
			if strings.Contains(args, "--tls-cert-dir") != (c.secret != "") {
				t.Errorf("arguments: %s", args)
			}
		})
	}
}

// Argo CD up to 3.3 waits for a delete hook to become healthy, which only a Job or a Pod does.
func TestEveryHookRunsToAnEnd(t *testing.T) {
	t.Parallel()
	hooks := 0
	for name, object := range render(t, everything) {
		if hook := object.GetAnnotations()["helm.sh/hook"]; hook != "" {
			hooks++
			if kind := object.GetKind(); kind != "Job" && kind != "Pod" {
				t.Errorf("%s is a %s hook", name, hook)
			}
		}
	}
	if hooks == 0 {
		t.Error("the chart has no hook")
	}
}

func TestUninstallHookPurgesOnlyIfAsked(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]bool{"{}": false, "uninstallHook: {purge: true}": true} {
		containers, _, err := unstructured.NestedSlice(render(t, values)["Job/sexton-uninstall"].Object,
			"spec", "template", "spec", "containers")
		must(t, err)
		args, _, err := unstructured.NestedStringSlice(containers[0].(map[string]any), "args")
		must(t, err)
		if slices.Contains(args, "--purge") != want {
			t.Errorf("with %s the hook runs %q", values, args)
		}
	}
}

func TestDeclaredOperatorsReachSexton(t *testing.T) {
	t.Parallel()
	m := render(t, `operators: {tailscale: {operator: tailscale/operator, operator-finalizers: ["tailscale.com/*"]}}`)
	cfg, err := config.ParseFile([]byte(as[corev1.ConfigMap](t, m, "ConfigMap/sexton-config").Data["config.yaml"]))
	must(t, err)
	if !config.NewSet(config.Options{File: cfg}, nil, nil).IsOperatorFinalizer("tailscale.com/finalizer") {
		t.Error("its finalizer is not claimed")
	}
}
