package e2e

import (
	"testing"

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
