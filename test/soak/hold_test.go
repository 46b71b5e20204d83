package soak

import (
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// Each case is a deleted namespace with its operator inside, which two replicas hold.
func TestHoldOutlastsAFaultAtEveryCallAndTheDeathOfEitherReplica(t *testing.T) {
	e := newHoldEnv(t)
	leader, follower := e.replicas.First, e.replicas.Second
	controls := []*heldCase{e.newCase("with no fault"), e.newCase("with no fault")}
	injector := newHoldInjector()
	faulty := e.newFaultyCases(injector)
	heldThroughout := e.newCase("held through both kills")
	afterFollower := e.newCase("deleted while the follower was dead")
	endsWithoutLeader := e.newCase("cleaned up while there was no leader")
	beforeLeader := e.newCase("deleted just before the leader's death")
	afterLeader := e.newCase("deleted while there was no leader")
	e.CatchUp()

	t.Log("Calls fail, and the follower dies during Kubernetes' first passes.")
	e.proxy.intercept(injector.intercept)
	e.delete(slices.Concat(controls, faulty, []*heldCase{heldThroughout, endsWithoutLeader})...)
	e.await(refused)
	e.kill(follower)
	e.delete(afterFollower)
	injector.endOutages()
	e.await(ownerDeleted)
	e.replicas.Start(follower)
	e.await(recorded)
	e.cleanUp(slices.Concat(controls, faulty, []*heldCase{afterFollower})...)
	e.await(ownerDeleted)
	injector.expectToHaveFailed(t, controls)

	t.Log("The leader dies, and its lease outlives it.")
	e.delete(beforeLeader)
	e.kill(leader)
	e.delete(afterLeader)
	e.cleanUp(endsWithoutLeader)
	e.await(ownerDeleted)
	e.cleanUp(heldThroughout, beforeLeader, afterLeader)
	e.await(ownerDeleted)
}

// A holdEnv has namespaces that are deleted side by side.
type holdEnv struct {
	*harness.Env
	t         *testing.T
	proxy     *proxy
	replicas  *harness.Replicas
	memcached *harness.Kind
	deleted   []*heldCase
}

func newHoldEnv(t *testing.T) *holdEnv {
	env := harness.Private(t)
	e := &holdEnv{Env: env, t: t, proxy: startProxy(t, env)}
	// If a fault made the operator look Gone or Down, a release would follow within the test.
	e.memcached = env.Kind("Memcached",
		harness.Set("release-after-gone", "4s"), harness.Set("release-after-down", "4s"))
	e.replicas = env.Replicas()
	e.replicas.Start(e.replicas.First)
	e.AwaitKind(e.memcached) // So the first one leads.
	e.replicas.Start(e.replicas.Second)
	return e
}

// A heldCase is one namespace.
type heldCase struct {
	// name is the namespace's, and story says what is done to it.
	name, story string
	cloud       *harness.Cloud
	owner       *harness.Object
	// kept must stay until the clean-up has run, and policy until the pod has gone.
	kept        []*harness.Object
	policy, pod *harness.Object
	// thawed is true once the operator may clean up.
	thawed, failed bool
}

func (e *holdEnv) newCase(story string) *heldCase {
	c := &heldCase{name: e.Namespace(nextCaseName()), story: story}
	operator := e.Account(c.name, "operator").Deploy()
	c.cloud = operator.Cloud(e.memcached, c.name)
	c.cloud.Freeze()
	c.owner = c.cloud.Provision("cache", harness.Field("spec.secretRef.name", c.cloud.Credentials.GetName()))
	c.pod = operator.Pod
	c.policy = e.Create(harness.Build(&networkingv1.NetworkPolicy{}, c.name, "deny-all"))
	c.kept = append([]*harness.Object{
		operator.ServiceAccount, operator.Deployment, c.pod, c.policy, c.cloud.Credentials,
		e.Create(cloudAccount(c.name)),
		// Kubernetes stops at this owner, which has no clean-up. So it takes Sexton to delete the other.
		e.Create(e.memcached.New(c.name, "bare")),
	}, operator.Grants...)
	return c
}

func (e *holdEnv) delete(all ...*heldCase) {
	for _, c := range all {
		e.Delete(harness.Namespace(c.name))
	}
	e.deleted = append(e.deleted, all...)
}

func (e *holdEnv) cleanUp(all ...*heldCase) {
	for _, c := range all {
		c.thawed = true
		c.cloud.Thaw()
	}
}

// kill first makes sure that the replica has its share of the requests.
func (e *holdEnv) kill(replica *harness.Sexton) {
	before := e.replicas.Answered(replica)
	e.Eventually("the replica answers for a held namespace", func() bool {
		e.await(begun)
		return e.replicas.Answered(replica) > before
	})
	replica.Kill()
}

// A stage is how far a namespace's deletion has come while its operator is frozen.
type stage int

const (
	begun stage = iota
	// refused is once Kubernetes has made a whole pass.
	refused
	ownerDeleted
	// recorded is once the deletion has lasted long enough to get a record, whose calls must meet the faults too.
	recorded
)

// await waits until each thawed case has gone, and each other deleted one has come to a stage.
func (e *holdEnv) await(want stage) {
	e.t.Helper()
	settle(0, func() map[*heldCase]verdict {
		cluster := e.look()
		verdicts := map[*heldCase]verdict{}
		for _, c := range e.deleted {
			if !c.failed {
				verdicts[c] = e.judge(cluster, c, want)
			}
		}
		return verdicts
	}, func(c *heldCase, complaints string) {
		c.failed = true
		e.t.Errorf("%s, %s:\n%s", c.name, c.story, complaints)
	})
}

// look reads the NetworkPolicies before the pods, so that a pod without its policy was really there.
func (e *holdEnv) look() view {
	return lookWithNamespaces(e.Env, e.t,
		networkingv1.SchemeGroupVersion.WithKind("NetworkPolicy"),
		corev1.SchemeGroupVersion.WithKind("Pod"),
		corev1.SchemeGroupVersion.WithKind("Secret"),
		corev1.SchemeGroupVersion.WithKind("ServiceAccount"),
		appsv1.SchemeGroupVersion.WithKind("Deployment"),
		rbacv1.SchemeGroupVersion.WithKind("Role"),
		rbacv1.SchemeGroupVersion.WithKind("RoleBinding"),
		e.memcached.GroupVersionKind)
}

func (e *holdEnv) judge(cluster view, c *heldCase, want stage) (v verdict) {
	owner := cluster.objects[c.owner.GetUID()]
	// The cloud is asked after the cluster, so the clean-up was pending throughout the look.
	pending := len(c.cloud.Databases()) > 0
	v.forbid(pending && owner == nil, "leak: the owner has gone, and its database has not")
	v.forbid(len(e.proxy.releasesOf(c.owner.GetUID())) > 0, "wrong release: the operator is running")
	for _, object := range c.kept {
		found := cluster.objects[object.GetUID()]
		intact := found != nil && found.DeletionTimestamp == nil
		v.forbid(pending && !intact, "%s was let go before the clean-up", harness.Describe(object))
		v.forbid(len(e.proxy.writesTo(object.GetUID())) > 0, "Sexton deleted %s", harness.Describe(object))
	}
	unconfined := cluster.objects[c.policy.GetUID()] == nil && cluster.objects[c.pod.GetUID()] != nil
	v.forbid(unconfined, "the pod has outlived its NetworkPolicy")

	namespace := cluster.namespaces[c.name]
	if c.thawed {
		v.await(!pending, "the clean-up has not run")
		v.await(owner == nil, "the owner is still there")
		v.await(namespace == nil, "the namespace is still there")
		return v
	}
	tried := namespace != nil && len(namespace.Status.Conditions) > 0
	if tried {
		judgeHold(e.t.Context(), &v, e.API, c.name)
	}
	v.await(want < refused || tried, "Kubernetes has not tried to empty the namespace")
	marked := namespace != nil && namespace.Annotations[v1alpha1.TeardownKey] != ""
	v.await(want < ownerDeleted || marked, "the namespace lacks the mark of its hold")
	v.await(want < ownerDeleted || owner != nil && owner.DeletionTimestamp != nil, "the owner is not being deleted")
	v.await(want < recorded || cluster.records[c.owner.GetUID()] != nil, "the deletion has no record")
	return v
}
