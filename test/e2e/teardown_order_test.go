package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/test/harness"
)

// A cloudTeam is a namespace with databases in a make-believe cloud, and their operator's rights and credentials.
type cloudTeam struct {
	*harness.Env
	*harness.Cloud
	operator  *harness.Operator
	t         *testing.T
	namespace *harness.Object
}

// newCloudTeam runs the operator in home, or if that is empty in the team's own namespace.
func newCloudTeam(t *testing.T, env *harness.Env, kind *harness.Kind, name, home string) cloudTeam {
	namespace := env.Namespace(name)
	if home == "" {
		home = namespace
	}
	cloud := env.Account(home, name+"-operator").Deploy().Cloud(kind, namespace)
	return cloudTeam{
		Env:       env,
		Cloud:     cloud,
		operator:  cloud.Operator,
		t:         t,
		namespace: env.Get(harness.Namespace(namespace)),
	}
}

// heldTeam is one whose namespace is deleted and held, and whose clean-up cannot begin before Thaw.
func heldTeam(t *testing.T, env *harness.Env, kind *harness.Kind, name string) (cloudTeam, *harness.Object) {
	c := newCloudTeam(t, env, kind, name, "")
	c.Freeze()
	db := c.Provision("db")
	c.Delete(c.namespace)
	return c, db
}

// awaitHold returns the refusal, once Kubernetes has met one that names the team's kind.
// While Sexton has yet to list another test's new kind, a refusal may name none.
func (c cloudTeam) awaitHold() (refusal string) {
	c.t.Helper()
	c.Eventually("the namespace's conditions show a hold", func() bool {
		var namespace corev1.Namespace
		if err := c.API.Get(c.t.Context(), client.ObjectKeyFromObject(c.namespace), &namespace); err != nil {
			c.t.Fatal(err)
		}
		refusal = fmt.Sprint(namespace.Status.Conditions)
		return strings.Contains(refusal, "Sexton holds") && strings.Contains(refusal, c.Cloud.Kind.Name)
	})
	return refusal
}

// tryEmptying asks what the namespace controller asks, as a dry run.
func (c cloudTeam) tryEmptying() error {
	return c.API.DeleteAllOf(c.t.Context(), &corev1.Secret{},
		client.InNamespace(c.namespace.GetName()), client.DryRunAll)
}

func (c cloudTeam) expectCleanEnd() {
	c.t.Helper()
	c.AwaitGone(c.namespace)
	c.expectNoLeak()
}

func (c cloudTeam) expectNoLeak() {
	c.t.Helper()
	if leaked := c.Databases(); len(leaked) > 0 {
		c.t.Errorf("these databases have leaked: %v", leaked)
	}
	for _, record := range c.Records(c.Cloud.Kind) {
		if record.Spec.Owner.Namespace == c.namespace.GetName() && record.Status.Totals.Released > 0 {
			c.t.Errorf("a finalizer was released: %+v", record.Status)
		}
	}
}

func TestTeardownLetsAnOperatorFinishBeforeItsNamespaceTakesItAlong(t *testing.T) {
	env := harness.Shared(t)
	kind := env.Kind("Database")
	inside := newCloudTeam(t, env, kind, "team", "")
	tenant := newCloudTeam(t, env, kind, "tenant", env.PlainNamespace("ops"))
	for i := range 50 {
		inside.Provision(fmt.Sprint("db-", i))
	}
	tenant.Freeze()
	db, term := tenant.Provision("db"), terminal{t, env}
	term.ask(target("preview", tenant.namespace)...).expectListed(report.Reason(protect.Holding), db)

	env.Delete(inside.namespace)
	env.Delete(tenant.namespace)

	refusal := tenant.awaitHold()
	hold := term.ask(target("why", tenant.namespace)...)
	hold.expectListed(report.Reason(protect.Holding), db, tenant.Credentials)
	end := hold.expect(report.Reason(protect.Holding)).Until
	until := end.UTC().Format("2006-01-02T15:04:05Z")
	expectMention(t, "the refusal", refusal, kind.Name, until)
	expectMention(t, "the Event", env.AwaitEvent(tenant.namespace, string(protect.Holding)).Note, kind.Name, until)
	inside.expectCleanEnd()
	env.AwaitMetric(1, "sexton_holds", "kind", kind.Name)
	env.AwaitMetric(float64(end.Unix()), "sexton_holds_end_timestamp_seconds", "kind", kind.Name)
	tenant.Thaw()
	tenant.expectCleanEnd()
}

func TestTeardownLetsHeldOperatorsDeleteTheirChildrenAndWaitForEachOther(t *testing.T) {
	env := harness.Shared(t)
	databases, backups := env.Kind("Memcached"), env.Kind("Backup", harness.NotOptedIn())
	zones := env.Kind("Zone", harness.InGroup("dns.example.com"))
	c := newCloudTeam(t, env, databases, "team", "")
	namespace := c.namespace.GetName()
	dns := env.Account(namespace, "dns-operator").Deploy().Cloud(zones, namespace)
	c.operator.Grant(namespace,
		harness.Rights("", "configmaps", "get", "delete", "deletecollection"), zones.Rights())
	named := env.Create(harness.ConfigMap(namespace, "named"))
	labelled := env.Create(harness.ConfigMap(namespace, "labelled", harness.Label("of", "db")))
	backup := c.operator.Cloud(backups, namespace).Provision("nightly")
	awaited := []*harness.Object{named, labelled, dns.Provision("zone"), backup}
	c.First(func(ctx context.Context, api client.Client, _ *harness.Object) error {
		err := errors.Join(client.IgnoreNotFound(api.Delete(ctx, named.DeepCopy())),
			api.DeleteAllOf(ctx, &corev1.ConfigMap{}, client.InNamespace(namespace), client.MatchingLabels{"of": "db"}))
		for _, object := range awaited {
			if api.Get(ctx, client.ObjectKeyFromObject(object), object.DeepCopy()) == nil {
				return errors.New("waiting for " + harness.Describe(object))
			}
		}
		return err
	})
	c.Provision("db")

	env.Delete(c.namespace)

	c.expectCleanEnd()
	if leaked := dns.Databases(); len(leaked) > 0 {
		t.Errorf("these zones have leaked: %v", leaked)
	}
}

func TestTeardownTakesOtherCleanUpsThenThePodsAndThenTheRestOfANamespace(t *testing.T) {
	env := harness.Shared(t)
	c := newCloudTeam(t, env, env.Kind("Memcached"), "team", "")
	c.Freeze()
	db := c.Provision("db")
	c.operator.Grant(c.namespace.GetName(), harness.Rights("", "services"))
	service := env.Create(harness.Service(c.namespace.GetName(), "plugin"))
	c.operator.AddFinalizer(service, harness.CloudFinalizer)
	// This finalizer is Kubernetes' own, so the pod has no clean-up, and is only slow to go.
	const tracked = "batch.kubernetes.io/job-tracking"
	slow := env.Update(c.operator.Pod, harness.Finalizer(tracked))
	env.Delete(c.namespace)
	c.awaitHold()

	c.Thaw()

	t.Log("The operator outlives its last owner, until it has finished with the Service too.")
	env.AwaitGone(db)
	env.Await(service, "is terminating", harness.Terminating)
	env.Consistently(harness.Quiet, "the operator runs", func() bool { return standing(env, slow) })
	expectMention(t, "the answer", fmt.Sprint(c.tryEmptying()), "no clean-up needs it")
	c.operator.RemoveFinalizer(service, harness.CloudFinalizer)

	env.Await(slow, "is terminating", harness.Terminating)
	// Sexton gives another reason while it has yet to list another test's new kind.
	env.Eventually("the rest waits for the pods", func() bool {
		return strings.Contains(fmt.Sprint(c.tryEmptying()), "until its pods have gone")
	})
	env.RemoveFinalizer(slow, tracked)
	c.expectCleanEnd()
}

func TestTeardownInAuditModeHoldsNoNamespace(t *testing.T) {
	env := harness.Shared(t)
	audited := env.Kind("Memcached", harness.Set("mode", string(v1alpha1.ModeAudit)))
	c := newCloudTeam(t, env, audited, "team", env.PlainNamespace("ops"))
	c.Freeze()
	c.operator.Grant("", audited.Rights())
	env.Configure(audited, "operator", c.operator.ID())
	c.Provision("db")
	env.CatchUp()

	env.Delete(c.namespace)

	expectMention(t, "the Event", env.AwaitEvent(c.namespace, string(protect.WouldHold)).Note,
		"would hold", audited.Name)
	env.AwaitGone(c.Credentials)
}
