package e2e

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/test/harness"
)

// deleteBeforeZalandosOperator deletes a protected cluster, and does what that
// operator does: it checks the protection on a delete event, but deletes
// everything unchecked on an update that has a deletion timestamp.
func (s memcachedShop) deleteBeforeZalandosOperator(t *testing.T, cluster, claim *harness.Object) {
	t.Helper()
	resource := s.memcached.GroupVersion().WithResource(s.memcached.Plural)
	clusters := dynamic.NewForConfigOrDie(s.operator.Config).Resource(resource)
	events, err := clusters.Watch(t.Context(), metav1.ListOptions{
		FieldSelector: "metadata.name=" + cluster.GetName(), ResourceVersion: s.Get(cluster).GetResourceVersion(),
	})
	if err != nil {
		t.Fatal(err)
	}
	defer events.Stop()
	s.Delete(cluster)
	for event := range events.ResultChan() {
		seen, isObject := event.Object.(*harness.Object)
		switch {
		case !isObject:
			t.Fatalf("the operator's watch failed: %v", event.Object)
		case event.Type == watch.Deleted:
			return
		case harness.Terminating(seen):
			s.operator.Delete(claim)
			s.Await(claim, "is terminating", harness.Terminating)
			t.Fatalf("the operator saw %s terminating, and deleted its volume", harness.Describe(cluster))
		}
	}
	t.Fatal("the operator's watch ended early")
}

func TestZalandosDeleteProtectionSurvivesOptingInAndAnUpgrade(t *testing.T) {
	env := harness.Private(t)
	s := memcachedShop{
		Env:       env,
		namespace: env.Namespace("shop"),
		operator:  env.Operator(env.PlainNamespace("ops"), "postgres-operator"),
	}
	s.memcached = env.Kind("postgresql", harness.InGroup("acid.zalan.do"), harness.Declare(s.operator))
	build := func(name string, edits ...harness.Edit) (cluster, claim *harness.Object) {
		cluster = s.operator.SetStatus(s.owner(name, edits...), map[string]any{"PostgresClusterStatus": "Running"})
		s.operator.Create(harness.Service(s.namespace, name+"-repl", harness.Label("cluster-name", name)))
		return cluster, s.operator.Create(harness.Claim(s.namespace, "pgdata-"+name+"-0",
			harness.Label("cluster-name", name)))
	}
	earlier, earlierClaim := build("earlier", harness.Finalizer(v1alpha1.Finalizer))
	s.Sexton.Start()
	s.AwaitWebhook(s.Kind("Memcached"), s.namespace)

	fresh, freshClaim := build("fresh")
	s.deleteBeforeZalandosOperator(t, fresh, freshClaim)

	s.Await(earlier, "has lost the finalizer that an earlier version added", not(harness.Held))
	suggestion := s.terminal(t).ask("suggest", s.memcached.Name)
	expectMention(t, "the notes", strings.Join(suggestion.Notes, "\n"), "profile", "delete protection")
	suggestion.expect(report.SettingsWarning, v1alpha1.KeepIfKey)
	s.deleteBeforeZalandosOperator(t, earlier, earlierClaim)
	s.Survive(earlierClaim, freshClaim)
	if events := s.Events(s.memcached.CRD); len(events) > 0 {
		t.Errorf("the profile drew an Event: %s", events[0].Note)
	}

	optIn := s.Kubectl("annotate", "--overwrite", "crd", s.memcached.Name, v1alpha1.ModeKey+"=audit")
	expectMention(t, "kubectl's output", optIn.Stderr,
		"profile for postgresqls.acid.zalan.do", "inject-finalizer=false", "delete protection")
	rule := s.Kubectl("annotate", "crd", s.memcached.Name, v1alpha1.OwnerLabelKey+"=cluster-name")
	expectMention(t, "kubectl's output", rule.Stderr, "looks like a leak", v1alpha1.KeepIfKey)
}

func TestKeepIfThatDoesNotCompileIsNamedAtOnce(t *testing.T) {
	s := openShop(harness.Shared(t))

	annotate := s.Kubectl("annotate", "crd", s.memcached.Name, v1alpha1.KeepIfKey+"=self.spec.keep &&\n\x1b[2J")

	expectMention(t, "kubectl's output", annotate.Stderr, v1alpha1.KeepIfKey, "does not compile at 2:1", "only audits")
	if strings.Count(annotate.Stderr, "\n") != 1 || strings.Contains(annotate.Stderr, "\x1b") {
		t.Errorf("the warning is not one plain line: %q", annotate.Stderr)
	}
	s.AwaitMetric(1, "sexton_settings_errors", "kind", s.memcached.Name)
}
