package e2e

import (
	"fmt"
	"strings"
	"testing"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/test/harness"
)

func TestWhyTellsOnceOfAnOperatorAndOfLikeObjects(t *testing.T) {
	s := openShop(harness.Shared(t), append(patient, unordered)...)
	proxies := s.Kind("Proxy", append(patient, unordered, harness.Declare(s.operator))...)
	var last *harness.Object
	for i := range 30 {
		name := fmt.Sprintf("cache-%02d", i)
		last = s.operator.SetStatus(s.finalizedOwner(name), map[string]any{"message": "cannot delete " + name})
	}
	proxy := s.operator.AddFinalizer(s.Create(proxies.New(s.namespace, "proxy")), memcachedFinalizer)
	s.operator.Uninstall()
	namespace := s.deleteNamespace(last)
	s.Await(proxy, "is terminating", harness.Terminating)
	term := s.terminal(t)

	var text string
	s.Eventually("why has one entry for all", func() bool {
		text = term.run(target("why", namespace)...).Stdout
		return strings.Contains(text, "30 × Memcached") && strings.Count(text, memcachedFinalizer) == 1
	})

	if strings.Count(text, "Gone") != 1 || !strings.Contains(text, "cannot delete cache-00") {
		t.Errorf("want the operator once, and what it said:\n%s", text)
	}
	term.ask(target("why", namespace)...).expectListed(report.Terminating, last, proxy)
}

func TestWhyEndsANamespaceWhoseFinalizerADeadWebhookKeeps(t *testing.T) {
	const finalizer = "controller.cattle.io/namespace-auth"
	env := harness.Shared(t)
	name := env.PlainNamespace("project")
	namespace := env.Update(harness.Namespace(name), harness.Finalizer(finalizer))
	webhook := harness.Webhook(&harness.Kind{}, harness.ServiceBackend("cattle-system", "rancher-webhook"))
	webhook.Name = "namespaces." + name + ".example.com"
	webhook.Rules[0].Resources = []string{"namespaces"}
	webhook.Rules[0].Operations = []registrationv1.OperationType{registrationv1.Update}
	webhook.ObjectSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"kubernetes.io/metadata.name": name}}
	env.Validating(webhook)
	env.AwaitRefusal(namespace)
	env.Delete(namespace)
	term := terminal{t, env}

	why := term.ask("why", name)

	why.expect(report.Reason(v1alpha1.BlockedDeadWebhook), webhook.Name)
	term.shell(why.next("kubectl delete validatingwebhookconfiguration"))
	env.Eventually("the webhook is out of the way", func() bool {
		return len(term.ask("why", name).with(report.Reason(v1alpha1.BlockedDeadWebhook))) == 0
	})
	term.shell(why.next("kubectl patch"))
	env.AwaitGone(namespace)
}
