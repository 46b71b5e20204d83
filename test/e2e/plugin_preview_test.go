package e2e

import (
	"slices"
	"strings"
	"testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/test/harness"
)

// A fate is what a test expects of the objects around an owner.
type fate struct {
	// The preview must list the kept ones, and may pass over those that are unrelated.
	collected, kept, unrelated []*harness.Object
}

func (f fate) expectIn(preview answer) {
	preview.t.Helper()
	preview.expectListed(report.Collected, f.collected...)
	preview.expectListed(report.Kept, f.kept...)
	for _, object := range slices.Concat(f.kept, f.unrelated) {
		if preview.lists(report.Collected, object) {
			preview.t.Errorf("the preview deletes %s:\n%s", harness.Describe(object), preview.text)
		}
	}
}

func (f fate) await(s memcachedShop) {
	s.AwaitGone(f.collected...)
	s.Survive(slices.Concat(f.kept, f.unrelated)...)
}

func TestPreviewAgreesWithWhatIsThenCollectedAndKept(t *testing.T) {
	const theirs = "backup.example.com/upload"
	withBothLinks(t, grantingClusterRoles(harness.Shared, "cache"), func(t *testing.T, s memcachedShop) {
		s.AwaitCollector(s.memcached)
		elsewhere := s.Namespace("elsewhere")
		cache, other := s.finalizedOwner("cache"), s.owner("other")
		abroad := func(namespace, name string, edits ...harness.Edit) *harness.Object {
			return s.operator.Create(harness.ConfigMap(namespace, name, edits...))
		}
		server := s.operator.Create(harness.Deployment(s.namespace, "server", blockingReferenceTo(cache)))
		linked := s.child("cache-ruled")
		slow := s.child("cache-data", harness.Finalizer(theirs))
		want := fate{
			collected: []*harness.Object{
				server, linked,
				s.child("misowned", harness.MisownedBy(cache)),
				abroad(elsewhere, "cache-sdk", harness.SDKOwner(cache)),
				abroad(elsewhere, "illegal", harness.OwnedBy(cache)),
				s.clusterRoleOf(cache, harness.OwnedBy(cache)),
				s.child("grandchild", harness.OwnedBy(server)),
				s.child("kept-in-vain", blockingReferenceTo(cache), keepMarks[1]),
			},
			kept: []*harness.Object{
				abroad(s.PlainNamespace("plain"), "cache-sdk", harness.SDKOwner(cache)),
				abroad(elsewhere, "cache-kept", harness.SDKOwner(cache), keepMarks[1]),
				abroad(elsewhere, "dashboards", harness.SDKOwner(cache)),
				s.Create(harness.ConfigMap(s.namespace, "cache-users")),
				s.child("shared", harness.OwnedBy(cache), harness.OwnedBy(other)),
				s.operator.Create(harness.Secret(s.namespace, "cache-password")),
				s.operator.Create(harness.Claim(s.namespace, "cache-volume")),
				s.operator.Create(harness.Claim(s.namespace, "misowned", harness.MisownedBy(cache))),
			},
			unrelated: []*harness.Object{
				s.Create(asExported(linked, movedTo(elsewhere, linked.GetName()))),
				s.child("other-ruled"),
			},
		}

		preview := s.terminal(t).ask(target("preview", cache)...)

		want.expectIn(preview)
		preview.expectListed(report.Waits, cache, slow)
		preview.expect(report.Finalizer, theirs)
		s.Survive(want.collected...)
		s.Delete(cache)
		s.operator.RemoveFinalizer(cache, memcachedFinalizer)
		s.AwaitGone(cache)
		want.await(s)
		s.Await(slow, "is terminating", harness.Terminating)
	}, harness.Set("extra-dependents", "clusterroles"), harness.Set("collect-timeout", "2s"))
}

func TestPreviewOfAnOrphaningDeletionKeepsEverything(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName, labelLinksOnly)
	s.AwaitCollector(s.memcached)
	cache := s.owner("cache")
	want := fate{kept: []*harness.Object{s.child("cache-ruled"), s.child("referenced", harness.OwnedBy(cache))}}
	s.AwaitWitness(cache)

	want.expectIn(s.terminal(t).ask(target("preview", cache, "--cascade=orphan")...))

	s.Delete(cache, harness.Orphan)
	s.AwaitGone(cache)
	want.await(s)
}

func TestPreviewFollowsTheLinksOfAnOwnerThatWasRestoredUnderTheSameName(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName, labelLinksOnly)
	lost := s.owner("cache")
	child := s.child("named", harness.NamesOwner(lost))
	s.Delete(lost)
	s.AwaitGone(lost, child)
	restored := s.restore([]*harness.Object{child, lost})
	cache := restored[1]
	s.awaitLinks(&families{owners: restored[1:], children: restored[:1]})
	want := fate{collected: []*harness.Object{restored[0], s.child("cache-new")}}

	want.expectIn(s.terminal(t).ask(target("preview", cache)...))

	s.Delete(cache)
	want.await(s)
}

func TestPreviewMadeWhileSextonIsDownHoldsOnItsReturn(t *testing.T) {
	s := openShop(harness.Interruptible(t), childrenByName, labelLinksOnly)
	early := s.owner("early")
	ofEarly := fate{collected: []*harness.Object{s.child("early-ruled")}}
	s.AwaitWitness(early)
	var missed *harness.Object
	var ofMissed fate

	s.WhileSextonIsDown(func() {
		missed = s.finalizedOwner("missed", withSpec)
		ofMissed = fate{
			collected: []*harness.Object{s.child("missed-ruled"), s.child("misowned", harness.MisownedBy(missed))},
			kept:      []*harness.Object{s.Create(harness.ConfigMap(s.namespace, "missed-users"))},
		}
		s.Delete(early)
		ofMissed.expectIn(s.terminal(t).ask(target("preview", missed)...))
		ofEarly.expectIn(s.terminal(t).ask(target("preview", early)...))
	})

	s.AwaitWitness(missed)
	s.Delete(missed)
	s.operator.RemoveFinalizer(missed, memcachedFinalizer)
	ofEarly.await(s)
	ofMissed.await(s)
}

func TestSuggestFindsTheLabelOfAnOperatorWithoutReferencesAndItsCommandsWork(t *testing.T) {
	env := harness.Shared(t)
	s := memcachedShop{Env: env, namespace: env.PlainNamespace("shop")}
	s.operator = env.Operator(env.PlainNamespace("ops"), "postgres-operator")
	s.memcached = env.Kind("Postgres", harness.NotOptedIn(), harness.ManagedBy(s.operator))
	env.Account(s.operator.Namespace, "dashboard").Grant("", s.memcached.Rights("list"))
	build := func(name string) (*harness.Object, fate) {
		owner := s.operator.SetStatus(s.owner(name, harness.Field("spec.instances", int64(2))),
			map[string]any{"phase": "Running"})
		label, application := harness.Label("cluster-name", name), harness.Label("application", "spilo")
		return owner, fate{
			collected: []*harness.Object{
				s.operator.Create(harness.StatefulSet(s.namespace, name, label, application)),
				s.operator.Create(harness.Service(s.namespace, name+"-repl", label, application)),
			},
			kept: []*harness.Object{
				s.operator.Create(harness.Secret(s.namespace, "postgres."+name+".credentials", label)),
			},
		}
	}
	orders, ofOrders := build("orders")
	_, ofSpilo := build("spilo")
	shared := []*harness.Object{
		s.child("pod-environment"),
		s.Create(harness.ConfigMap(s.namespace, "users", harness.Label("cluster-name", "orders"))),
	}
	term := s.terminal(t)

	suggestion := term.ask("suggest", s.memcached.Name)

	annotate := suggestion.next("kubectl annotate")
	expectMention(t, "the command", annotate,
		v1alpha1.OperatorKey+"="+s.operator.ID()+" ", v1alpha1.OwnerLabelKey+"=cluster-name",
		v1alpha1.InjectOwnerReferencesKey+"=false")
	suggestion.expectListed(report.Matched, ofOrders.collected...)
	suggestion.expectListed(report.Kept, ofOrders.kept...)
	suggestion.expectListed(report.Shared, shared...)

	term.paste(annotate)
	ofOrders.unrelated = slices.Concat(shared, ofSpilo.collected)
	preview := term.ask(target("preview", orders)...)
	ofOrders.expectIn(preview)
	expectMention(t, "the notes", strings.Join(preview.Notes, "\n"), "not opted in")

	for _, step := range suggestion.Next[1:] {
		term.paste(step.Command)
	}
	s.awaitLinks(&families{owners: []*harness.Object{orders, orders}, children: ofOrders.collected})
	expectLabelLink(t, ofOrders.collected[0], orders)
	s.Delete(orders)
	ofOrders.await(s)
}
