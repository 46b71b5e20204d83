package deletion_test

import (
	"testing"
	"time"

	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/test/fixture"
)

func TestOnlyTheOperatorsOwnDeadWebhookIsBypassed(t *testing.T) {
	own := []string{"cache.example.com", "cache.example.com"}
	for name, c := range map[string]struct {
		webhook      bypass.Webhook
		setting      string
		want, forced bool
	}{
		"no Service":            {bypass.Webhook{Groups: own, ServiceMissing: true}, "mode=enforce", true, true},
		"long without endpoint": {bypass.Webhook{Groups: own, UnreadySince: start.Add(-2 * time.Minute)}, "mode=enforce", true, true},
		"only restarting":       {bypass.Webhook{Groups: own, UnreadySince: start.Add(-time.Minute)}, "mode=enforce", false, true},
		"no deadline":           {bypass.Webhook{Groups: own, UnreadySince: start.Add(-year)}, "release-after-gone=never", false, true},
		"a ready endpoint":      {bypass.Webhook{Groups: own}, "mode=enforce", false, false},
		"a wildcard":            {bypass.Webhook{Groups: []string{"*"}, ServiceMissing: true}, "mode=enforce", false, false},
		"a wildcard as well":    {bypass.Webhook{Groups: []string{"cache.example.com", "*"}, ServiceMissing: true}, "mode=enforce", false, false},
		"another group as well": {bypass.Webhook{Groups: []string{"cache.example.com", "apps"}, ServiceMissing: true}, "mode=enforce", false, false},
		"a policy engine":       {bypass.Webhook{Name: "validate.kyverno.svc-fail", Groups: own, ServiceMissing: true}, "mode=enforce", false, false},
		"another group":         {bypass.Webhook{Groups: []string{"", "example.com"}, ServiceMissing: true}, "mode=enforce", false, false},
		"the bypass is off":     {bypass.Webhook{Groups: own, ServiceMissing: true}, "bypass-dead-webhooks=false", false, false},
	} {
		p := newDeletion().set(c.setting).Policy
		if got, forced := c.webhook.Bypassable(p, false, start), c.webhook.Bypassable(p, true, start); got != c.want || forced != c.forced {
			t.Errorf("%s: bypassable %t, on request %t", name, got, forced)
		}
	}
}

func TestForegroundDeletionIsLeftOnlyWhenNothingElseHoldsOrObjects(t *testing.T) {
	foreground := func() *deletion { return newDeletion().change(fixture.Finalizers("foregroundDeletion")) }
	if !deletion.MayLeaveForeground(&foreground().Snapshot) {
		t.Error("refused although only the garbage collector holds the owner")
	}
	for name, d := range map[string]*deletion{
		"an operator's finalizer": newDeletion().change(fixture.Finalizers("foregroundDeletion", theirs)),
		"an orphan request":       newDeletion().change(fixture.Finalizers("orphan")),
		"a pause":                 foreground().change(pausedMark),
		"no collection":           foreground().set("collect-dependents=false"),
		"no releases":             foreground().set("release-finalizers=false"),
	} {
		if deletion.MayLeaveForeground(&d.Snapshot) {
			t.Errorf("allowed in spite of %s", name)
		}
	}
}
