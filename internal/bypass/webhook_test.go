package bypass_test

import (
	"testing"
	"time"

	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/test/fixture"
)

func TestOnlyTheOperatorsOwnDeadWebhookIsBypassed(t *testing.T) {
	const own, enforce = "cache.example.com", "mode=enforce"
	noService := func(groups ...string) bypass.Webhook { return bypass.Webhook{Groups: groups, ServiceMissing: true} }
	unreadyFor := func(d time.Duration) bypass.Webhook {
		return bypass.Webhook{Groups: []string{own, own}, UnreadySince: fixture.Now.Add(-d)}
	}
	policyEngine := noService(own)
	policyEngine.Name = "validate.kyverno.svc-fail"

	for name, c := range map[string]struct {
		webhook      bypass.Webhook
		setting      string
		want, forced bool
	}{
		"no Service":            {noService(own, own), enforce, true, true},
		"long without endpoint": {unreadyFor(2 * time.Minute), enforce, true, true},
		"only restarting":       {unreadyFor(time.Minute), enforce, false, true},
		"no deadline":           {unreadyFor(365 * 24 * time.Hour), "release-after-gone=never", false, true},
		"a ready endpoint":      {bypass.Webhook{Groups: []string{own}}, enforce, false, false},
		"a wildcard":            {noService("*"), enforce, false, false},
		"a wildcard as well":    {noService(own, "*"), enforce, false, false},
		"another group as well": {noService(own, "apps"), enforce, false, false},
		"a policy engine":       {policyEngine, enforce, false, false},
		"another group":         {noService("", "example.com"), enforce, false, false},
		"the bypass is off":     {noService(own), "bypass-dead-webhooks=false", false, false},
	} {
		p := fixture.Policies(c.setting).Kind(fixture.Memcached.GroupKind())
		got := c.webhook.Bypassable(p, false, fixture.Now)
		forced := c.webhook.Bypassable(p, true, fixture.Now)
		if got != c.want || forced != c.forced {
			t.Errorf("%s: bypassable %t, on request %t", name, got, forced)
		}
	}
}
