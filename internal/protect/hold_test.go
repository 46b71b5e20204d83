package protect_test

import (
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/test/fixture"
)

func TestTeardownHoldsOnlyForARunningOperatorAndNeverWithoutADeadline(t *testing.T) {
	deleted := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	account := config.Account{Namespace: "shop", Name: "operator"}
	running := operator.Candidate{Account: account, Named: true, Exists: true, MayUpdate: true}
	running.Pods = []operator.Pod{{Ready: true}}
	down := running
	unread := running
	down.Pods = []operator.Pod{{}}
	unread.Failure = "timeout"
	const held = "HoldingNamespace until 2030-01-01T12:10:00Z"

	for name, c := range map[string]struct {
		setting, mark string
		operator      operator.Candidate
		after         time.Duration
		pods          bool
		want          v1alpha1.Reason
		until         time.Duration
	}{
		"running":       {operator: running, want: protect.Holding, until: 10 * time.Minute},
		"down":          {operator: down},
		"not looked up": {operator: unread},
		"overdue":       {operator: running, after: 10 * time.Minute},
		"switched off":  {setting: "order-teardown=false", operator: running, mark: held, pods: true},
		"audit": {
			setting: "mode=audit", operator: running, want: protect.WouldHold, until: 10 * time.Minute,
		},
		"bad setting": {
			setting: "workers=many", operator: running, want: protect.WouldHold, until: 10 * time.Minute,
		},
		"pods, never held":     {operator: down, pods: true},
		"pods after a hold":    {operator: down, mark: held, pods: true, want: protect.PodsFirst, until: time.Minute},
		"no pods after a hold": {operator: down, mark: held},
		"pods, with no leader": {operator: running, mark: held, pods: true, after: 11 * time.Minute},
		"pods overdue": {
			operator: down, mark: "PodsFirst until 2030-01-01T12:01:00Z", pods: true, after: time.Minute,
		},
		"a mark far ahead": {
			operator: down, mark: "PodsFirst until 2099-01-01T00:00:00Z", pods: true,
			want: protect.PodsFirst, until: time.Minute,
		},
		"a garbled mark": {operator: down, mark: "yes", pods: true},
	} {
		policies := fixture.Policies("mode=enforce")
		if c.setting != "" {
			policies = fixture.Policies(c.setting)
		}
		now := deleted.Add(c.after)
		owners := fixture.Memcached.GroupKind()
		teardown := protect.Teardown{
			Namespace:  config.Namespace{Name: "shop", Mode: config.Enforce, Deleted: deleted, Teardown: c.mark},
			Policies:   policies,
			PodsRemain: c.pods,
		}
		for _, p := range teardown.Kinds(now) {
			facts := operator.Facts{Candidates: []operator.Candidate{c.operator}}
			teardown.Pending = append(teardown.Pending, protect.Pending{Policy: p, Operator: facts})
		}

		hold := teardown.Hold(now)

		if hold.Reason != c.want || c.want != "" && !hold.Until.Equal(deleted.Add(c.until)) {
			t.Errorf("%s: got %q until %v", name, hold.Reason, hold.Until)
		}
		secret := schema.GroupKind{Kind: "Secret"}
		pod := schema.GroupKind{Kind: "Pod"}
		podsWait := c.want == protect.Holding
		othersWait := podsWait || c.want == protect.PodsFirst
		if hold.Refuses(secret, "kubernetes") != othersWait || hold.Refuses(pod, "kubernetes") != podsWait {
			t.Errorf("%s: the wrong kinds wait", name)
		}
		if hold.Refuses(owners, "kubernetes") || hold.Refuses(secret, account.Username()) {
			t.Errorf("%s: the owners or the operator have to wait", name)
		}
	}
}

func TestFailedLookUpEndsNoHoldOfSextons(t *testing.T) {
	policies := fixture.Policies("mode=enforce")
	teardown := protect.Teardown{
		Namespace:    config.Namespace{Name: "shop", Mode: config.Enforce, Deleted: fixture.Now},
		Policies:     policies,
		HoldsInDoubt: true,
		Pending: []protect.Pending{
			{Policy: policies.Kind(fixture.Memcached.GroupKind()), Operator: operator.Facts{Failure: "timeout"}},
		},
	}

	if hold := teardown.Hold(fixture.Now); hold.Reason != protect.Holding {
		t.Errorf("at once: %q", hold.Reason)
	}
	if hold := teardown.Hold(fixture.Now.Add(10 * time.Minute)); hold.Reason != "" {
		t.Errorf("at the deadline: %q", hold.Reason)
	}
}
