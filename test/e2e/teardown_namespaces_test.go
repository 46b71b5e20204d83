package e2e

import (
	"path/filepath"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

const namespaceController = "system:serviceaccount:kube-system:namespace-controller"

// sweepDelay is how long Sexton leaves a deleted namespace to Kubernetes, before it deletes by name there.
const sweepDelay = 10 * time.Second

// parts are the objects that the team's operator was installed with.
func (c cloudTeam) parts() []*harness.Object {
	return append([]*harness.Object{c.operator.Deployment, c.operator.ServiceAccount}, c.operator.Grants...)
}

// awaitSweep returns once both Kubernetes and Sexton have had their turn in the deleted namespace.
func (c cloudTeam) awaitSweep() {
	c.t.Helper()
	due := c.Get(c.namespace).GetDeletionTimestamp().Add(sweepDelay + time.Second)
	c.Consistently(time.Until(due), "the namespace is there", func() bool { return c.Find(c.namespace) != nil })
}

func barePod(account *harness.Account) *harness.Object {
	spec := corev1.PodSpec{
		ServiceAccountName: account.Name,
		Containers:         []corev1.Container{{Name: "main", Image: "never-pulled"}},
	}
	return harness.Build(&corev1.Pod{Spec: spec}, account.Namespace, "worker")
}

func TestTeardownOfTwoNamespacesKeepsTheOperatorInOneForTheOwnersInTheOther(t *testing.T) {
	env := harness.Shared(t)
	ops := env.Get(harness.Namespace(env.PlainNamespace("ops")))
	c := newCloudTeam(t, env, env.Kind("Memcached"), "tenant", ops.GetName())
	unneeded := env.Create(harness.StatefulSet(ops.GetName(), "dashboard"))
	c.Freeze()
	db := c.Provision("db")
	awaitWarning(t, env, c.operator.Deployment)

	env.Kubectl("delete", "namespace", "--wait=false", ops.GetName(), c.namespace.GetName())

	env.AwaitGone(unneeded)
	env.Await(db, "is terminating", harness.Terminating)
	c.awaitSweep()
	expectStanding(t, env, "the operator", append(c.parts(), c.operator.Pod)...)
	operatorsHome := c
	operatorsHome.namespace = ops
	expectFullRefusal(t, operatorsHome.awaitHold(), c.Cloud.Kind, withDeadline)
	c.Thaw()
	c.expectCleanEnd()
	env.AwaitGone(ops)
}

func TestTeardownByABundleThatListsItsNamespaceFirstLetsTheOperatorFinish(t *testing.T) {
	env := harness.Shared(t)
	c := newCloudTeam(t, env, env.Kind("Memcached"), "team", "")
	c.Freeze()
	db := c.Provision("db", credentialsIn(c.Credentials.GetName()))
	awaitWarning(t, env, c.operator.Deployment)
	bundle := slices.Concat([]*harness.Object{c.namespace}, c.parts(), []*harness.Object{c.Credentials, db})
	env.CatchUp()
	chart := harness.WriteChart(t, t.TempDir(), manifestsOf(bundle...)...)

	result := env.Exec(env.Plane.Kubectl(), "delete", "-f", filepath.Join(chart, "templates"), "--wait=false")

	expectStanding(t, env, "the operator", c.parts()...)
	expectFullRefusal(t, result.Stderr, c.Cloud.Kind, withDeadline)
	c.Thaw()
	c.expectCleanEnd()
}

func TestTeardownOfANamespaceKeepsAllThatACleanUpMayNeedAndLetsOtherCleanUpsGoFirst(t *testing.T) {
	env := harness.Shared(t)
	kind := env.Kind("Memcached")
	stores, kafkas := env.Kind("SecretStore", harness.NotOptedIn()), env.Kind("Kafka", harness.NotOptedIn())
	logins := env.Kind("Login", harness.InGroup("auth.example.com"))
	c := newCloudTeam(t, env, kind, "team", "")
	namespace := c.namespace.GetName()
	c.Freeze()

	// A second operator would finish these two at once, if their deletion began.
	platform := env.Account(env.PlainNamespace("ops"), "platform-operator").Deploy()
	vaults, brokers := platform.Cloud(stores, namespace), platform.Cloud(kafkas, namespace)
	token := env.Create(harness.Secret(namespace, "token"))
	vault := vaults.Provision("vault", harness.Field("spec.auth.secretRef.name", token.GetName()))
	kafka := brokers.Provision("kafka")
	env.Update(c.operator.Deployment, harness.OwnedBy(kafka))

	plainStore := env.Create(stores.New(namespace, "plain"))
	login := env.Create(logins.New(namespace, "login"))
	env.Update(c.Credentials, harness.OwnedBy(login))
	viewers := env.Create(harness.Build(&rbacv1.Role{}, namespace, "viewers"))
	c.operator.Grant(namespace, harness.Rights("", "services"))
	service := c.operator.AddFinalizer(env.Create(harness.Service(namespace, "plugin")), harness.CloudFinalizer)
	c.Provision("db", harness.Field("spec.secretStoreRefs", []any{
		map[string]any{"kind": stores.Kind, "name": plainStore.GetName()},
		map[string]any{"kind": stores.Kind, "name": vault.GetName()},
	}))
	env.CatchUp()

	env.Delete(c.namespace)

	c.awaitHold()
	// Sexton puts its sweep off while it has yet to list another test's new kind.
	env.Await(service, "has begun its own clean-up", harness.Terminating)
	c.awaitSweep()
	expectStanding(t, env, "what the spec's list names, and what that names", plainStore, vault, token)
	expectStanding(t, env, "the opted-in owner of the credentials", login, c.Credentials)
	expectStanding(t, env, "the owner of the operator's Deployment", kafka, c.operator.Deployment)
	// OpenShift serves these again with no delete by collection, so the namespace controller goes by name.
	controller := env.As(namespaceController)
	for _, object := range append([]*harness.Object{viewers}, c.operator.Grants...) {
		if err := controller.API.Delete(t.Context(), object.DeepCopy()); err == nil {
			t.Errorf("the namespace controller could delete %s by name", harness.Describe(object))
		} else {
			expectFullRefusal(t, err.Error(), kind, withDeadline)
		}
	}

	c.operator.RemoveFinalizer(service, harness.CloudFinalizer)
	c.Thaw()
	c.expectCleanEnd()
	if leaked := append(vaults.Databases(), brokers.Databases()...); len(leaked) > 0 {
		t.Errorf("these have leaked: %v", leaked)
	}
}

func TestTeardownWaitsForOwnersFromBeforeTheOptInWhoseOperatorIsNotDeclared(t *testing.T) {
	env := harness.Shared(t)
	kind := env.Kind("Memcached", harness.NotOptedIn())
	c := newCloudTeam(t, env, kind, "team", "")
	c.Freeze()
	db := env.RemoveFinalizer(c.Provision("db"), harness.CloudFinalizer)
	// Most operators write under this name, which does not tell them apart.
	harness.Finalizer(harness.CloudFinalizer)(db)
	if err := c.operator.API.Update(t.Context(), db, client.FieldOwner("manager")); err != nil {
		t.Fatal(err)
	}
	env.Configure(kind, "mode", string(v1alpha1.ModeEnforce))
	env.AwaitKind(kind)
	env.CatchUp()

	env.Delete(c.namespace)

	expectFullRefusal(t, c.awaitHold(), kind, withDeadline)
	env.Await(db, "is terminating", harness.Terminating)
	expectStanding(t, env, "the operator", append(c.parts(), c.operator.Pod, c.Credentials)...)
	c.Thaw()
	c.expectCleanEnd()
}

// From Kubernetes 1.33 the namespace controller deletes nothing else while a pod is terminating.
func TestTeardownBehindAPodOnALostNodeKeepsTheSecretAndBeginsTheCleanUp(t *testing.T) {
	env := harness.Shared(t)
	c := newCloudTeam(t, env, env.Kind("Memcached", needsCredentials), "team", env.PlainNamespace("ops"))
	lost := env.Account(c.namespace.GetName(), "web").Deploy()
	lost.ShutDown()
	c.Freeze()
	db := c.Provision("db", credentialsIn(c.Credentials.GetName()))
	env.Await(c.Credentials, "is marked as needed", markedNeeded)
	readable := func() bool { return env.Find(c.Credentials) != nil }

	// The Secret's grace then ends before anybody has deleted the owner.
	env.Delete(c.Credentials)
	env.Throughout(harness.Quiet, "the Secret is there", readable)
	env.Delete(c.namespace)

	if !lasts(t, neededGrace, readable) {
		t.Error("the Secret went, although its owner's namespace is being deleted")
	}
	env.Await(db, "is terminating", harness.Terminating)
	c.Thaw()
	env.AwaitGone(db, c.Credentials)
	c.expectNoLeak()
	lost.StopPod()
}

func TestTeardownThatStallsForHalfItsTimeLetsOtherWorkloadsGoAndKeepsTheOperator(t *testing.T) {
	// The second half has to hold a sweep, the checks and the clean-up, on a busy machine too.
	const timeout = time.Minute
	env := harness.Shared(t)
	c := newCloudTeam(t, env, env.Kind("Memcached", harness.Set("teardown-timeout", timeout.String())), "team", "")
	namespace, backups := c.namespace.GetName(), env.Kind("Backup", harness.NotOptedIn())
	c.Freeze()
	db := c.Provision("db")
	server := env.Create(harness.StatefulSet(namespace, "db-server", harness.OwnedBy(db)))
	settings := env.Create(harness.ConfigMap(namespace, "settings"))
	web := env.Account(namespace, "web").Deploy()
	others := []*harness.Object{
		web.Deployment,
		web.Pod,
		env.Create(barePod(web.Account)),
		env.Create(harness.Claim(namespace, "uploads")),
		env.Create(backups.New(namespace, "nightly")),
	}
	awaitWarning(t, env, c.operator.Deployment)

	env.Delete(c.namespace)

	half := env.Get(c.namespace).GetDeletionTimestamp().Add(timeout / 2)
	env.AwaitGone(others[0])
	if early := time.Until(half); early > 0 {
		t.Errorf("another workload went %s before half of the time was over", early)
	}
	env.AwaitGone(others...)
	expectStanding(t, env, "the operator", append(c.parts(), c.operator.Pod)...)
	expectStanding(t, env, "the owner's own workload, and what is no workload", server, settings, c.Credentials)
	c.Thaw()
	c.expectCleanEnd()
}
