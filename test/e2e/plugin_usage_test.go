package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/test/harness"
)

func TestWhyQuotesAConditionOfAnyShape(t *testing.T) {
	s := openShop(harness.Shared(t), patient...)
	const words = "the bucket is not empty"
	listed := func(condition map[string]any) map[string]any {
		condition["message"] = words
		return map[string]any{"conditions": []any{condition}}
	}
	for name, status := range map[string]map[string]any{
		"bad-when-true": listed(map[string]any{"type": "ACK.Terminal", "status": "True"}),
		"unheard-of":    listed(map[string]any{"type": "AwaitsApproval", "status": "True"}),
		"boolean":       listed(map[string]any{"type": "Ready", "status": false}),
		"no-status":     listed(map[string]any{"type": "Ready"}),
		"map":           {"conditions": map[string]any{"Ready": map[string]any{"status": "false", "message": words}}},
		"no-condition":  {"lastError": words},
	} {
		owner := s.operator.SetStatus(s.finalizedOwner(name), status)
		s.Delete(owner)

		s.terminal(t).ask(target("why", owner)...).expect(report.Condition, words)
	}
}

func TestPreviewNamesANamespacesOwnFinalizerAndWhatAnOwnedNamespaceHolds(t *testing.T) {
	env := harness.Shared(t)
	tenant := env.Create(env.Kind("Tenant", harness.ClusterScoped()).New("", "team"))
	finalized := env.Create(harness.Namespace(env.Unique("finalized"), harness.Finalizer(thirdPartys)))
	owned := env.Create(harness.Namespace(env.Unique("owned"), harness.OwnedBy(tenant)))
	claim := env.Create(harness.Claim(owned.GetName(), "data"))
	queues := env.Kind("Queue", harness.NotOptedIn(), harness.InGroup("queues.example.com"))
	env.Update(queues.CRD, harness.OwnedBy(tenant))
	queue := env.Create(queues.New(env.PlainNamespace("elsewhere"), "orders"))
	term := terminal{t, env}

	ofNamespace, ofTenant := term.ask(target("preview", finalized)...), term.ask(target("preview", tenant)...)

	ofTenant.expectListed(report.Collected, owned, queues.CRD, claim, queue)
	ofNamespace.expect(report.Finalizer, thirdPartys)
}

func TestPluginTakesWhatKubectlsUsersType(t *testing.T) {
	s := openShop(harness.Shared(t), append(patient, harness.Set("redact", ".status.accountID"))...)
	labelled := harness.Label("tier", "cache")
	cache := s.operator.SetStatus(s.finalizedOwner("cache", labelled),
		map[string]any{"instanceID": "db-7100", "accountID": "private-9"})
	session, other := s.finalizedOwner("session", labelled), s.finalizedOwner("other")
	s.deleteEach([]*harness.Object{cache, session, other})
	term := s.terminal(t)

	for args, want := range map[string]string{
		"version":            "kubectl sexton version",
		"options":            "--kubeconfig",
		"why --help":         "kubectl sexton options",
		"why " + s.namespace: "Namespace " + s.namespace + " is not being deleted",
	} {
		expectMention(t, args, term.run(strings.Fields(args)...).Stdout, want)
	}
	for _, args := range [][]string{{"--help"}, {"release", "--help"}} {
		if help := term.run(args...).Stdout; strings.Contains(help, "--kubeconfig") {
			t.Errorf("%q lists the global flags:\n%s", args, help)
		}
	}
	term.expectError([]string{"relase", "-o", "json"}, "Did you mean: release")
	term.expectError(target("release", cache, "--dry-run=maybe"), "client, server, none")
	for _, flag := range []string{"--dry-run", "--dry-run=client", "--dry-run=server"} {
		plan := term.ask(target("release", cache, flag, "--yes")...)
		plan.expect(report.Identifier, "db-7100")
		plan.expectSilence("private-9")
	}
	s.Get(cache)

	release := []string{"release", "-n", s.namespace, s.memcached.Name, "--yes", "-l"}
	term.expectError(append(release, " "), "not a label selector")
	term.expectError(append(release, "tier=none"), "matches")
	term.shell("kubectl sexton " + strings.Join(release, " ") + " tier=cache")
	s.AwaitGone(cache, session)
	s.Get(other)
}

func TestSettingThatDoesNothingDrawsAWarningAndShowsInStatus(t *testing.T) {
	s := openPlainShop(harness.Shared(t), harness.Set("release-after", "2h"))
	labelled := s.Kind("Queue", harness.NotOptedIn())
	file := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(file, []byte("kinds: {"+s.memcached.Name+": {release-after: 3h}}"), 0o600); err != nil {
		t.Fatal(err)
	}

	s.Update(labelled.CRD, harness.Label(v1alpha1.ModeKey, "enforce"))

	expectMention(t, "the warning", strings.Join(s.Warnings(), "\n"), v1alpha1.ModeKey, "make it an annotation")
	status := s.terminal(t).ask("status", "--sexton-config", file)
	status.expect(report.SettingsWarning, labelled.Name, "make it an annotation")
	status.expect(report.SettingsWarning, s.memcached.Name, v1alpha1.ReleaseAfterKey, "does nothing", "3h")
}
