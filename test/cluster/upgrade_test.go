//go:build cluster

package cluster

import (
	"cmp"
	"os/exec"
	"slices"
	"strconv"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/rights"
	"sexton.dev/sexton/test/harness"
)

// wildcardChart is the last chart whose role had a wildcard. It runs the image of -earlier-image, or else of -image.
const wildcardChart = "testdata/wildcard-chart.tgz"

// quickRollouts are values for a test that replaces the pods many times.
var quickRollouts = []string{"replicas=1", "shutdown.delaySeconds=0"}

func (c *cluster) role(name string) *rbacv1.ClusterRole {
	c.t.Helper()
	var role rbacv1.ClusterRole
	must(c.t, c.API.Get(c.t.Context(), client.ObjectKey{Name: name}, &role))
	return &role
}

func (c *cluster) roleCovers(name, group string) bool {
	c.t.Helper()
	return covers(c.role(name), group)
}

func covers(role *rbacv1.ClusterRole, group string) bool {
	return slices.ContainsFunc(role.Rules, func(rule rbacv1.PolicyRule) bool {
		return slices.Contains(rule.APIGroups, group)
	})
}

// finishDeletion shows that Sexton holds a new owner, releases it, and collects what only it can.
func (c *cluster) finishDeletion(kind *harness.Kind, name string) {
	c.t.Helper()
	owner := c.awaitHeld(c.Create(kind.New(c.shop, name, harness.Finalizer(operatorFinalizer))))
	dependent := c.awaitLink(c.dependentByLabel(owner, name), owner)
	c.Delete(owner)
	c.AwaitGone(owner, dependent)
}

func TestUpgradeFromTheWildcardKeepsWorkingAndRightsFollowTheOptIn(t *testing.T) {
	c := connect(t)
	redis := c.Kind("Redis", harness.NotOptedIn(), harness.InGroup("other."+c.memcached.Group),
		harness.Set("release-after", "1s"))
	c.deleteAfterwards(redis.CRD)
	// An earlier test leaves this chart's CRD, which the earlier chart would never meet.
	crd := harness.Build(&apiextensionsv1.CustomResourceDefinition{}, "", "cleanups.sexton.dev")
	if c.Find(crd) != nil {
		c.Delete(crd)
		c.AwaitGone(crd)
	}

	t.Log("Under the wildcard, a deletion waits for its operator.")
	r := c.newRelease(*helm4)
	r.helm(chartArguments("install", wildcardChart, cmp.Or(*earlierImage, *image), quickRollouts)...)
	c.awaitService()
	objects := c.marked()
	// The account does not exist, so the operator is Gone, and Sexton announces its deadline at once.
	c.Configure(c.memcached, "operator", c.shop+"/uninstalled")
	waiting := c.Create(c.memcached.New(c.shop, "waiting", harness.Finalizer(operatorFinalizer)))
	c.unblockAfterwards(waiting)
	dependent := c.dependentByLabel(waiting, "waiting")
	c.Delete(waiting)
	c.AwaitEvent(waiting, "ReleaseScheduled")
	if !c.roleCovers("sexton", "*") {
		t.Fatal("the earlier chart has no wildcard")
	}

	t.Log("The upgrade takes the wildcard away, and the new pod finishes that deletion.")
	r.upgrade(quickRollouts...)
	c.Configure(c.memcached, "release-after", "1s")
	c.AwaitGone(waiting, dependent)
	if released := c.AwaitPhase(waiting, v1alpha1.PhaseFinished).Status.Totals.Released; released != 1 {
		t.Errorf("the record shows %d releases", released)
	}
	for _, name := range []string{"sexton", "sexton-dependents", rights.RoleName} {
		if c.roleCovers(name, "*") || c.roleCovers(name, redis.Group) {
			t.Errorf("%s covers a group that is not opted in", name)
		}
	}

	t.Log("Annotating a CRD grants its group, and opting out takes the finalizers back and then the rights.")
	store := c.Create(redis.New(c.shop, "store"))
	c.Configure(redis, "mode", "enforce")
	c.awaitHeld(store)
	c.finishDeletion(redis, "opted-in")
	if !c.roleCovers(rights.RoleName, redis.Group) {
		t.Errorf("%s lacks the group that was opted in", rights.RoleName)
	}
	c.Configure(redis, "mode", "")
	c.Eventually("the group's rights are gone", func() bool { return !c.roleCovers(rights.RoleName, redis.Group) })
	if harness.Held(c.Get(store)) {
		t.Error("the rights went before the finalizer")
	}

	t.Log("An upgrade and a rollback keep the granted rules.")
	c.whileGranted(func() {
		r.upgrade(append([]string{"podLabels.rollout=again"}, quickRollouts...)...)
		c.finishDeletion(c.memcached, "upgraded")
		r.rollBack(2)
		c.finishDeletion(c.memcached, "rolled-back")
	})

	t.Log("A rollback to the wildcard works too, and so does one from there.")
	for _, revision := range []int{1, 2} {
		r.rollBack(revision)
		c.finishDeletion(c.memcached, "revision-"+strconv.Itoa(revision))
	}

	r.helm("uninstall", "sexton", "--wait")
	c.expectNoTrace(append(objects, store))
}

// whileGranted checks every version that the granted role has during a change.
// Sexton would soon put back a rule that Helm had wiped.
func (c *cluster) whileGranted(change func()) {
	c.t.Helper()
	role := c.role(rights.RoleName)
	versions, err := c.typed.RbacV1().ClusterRoles().Watch(c.t.Context(), metav1.SingleObject(role.ObjectMeta))
	must(c.t, err)
	defer versions.Stop()

	change()

	const lastKey = "example.com/last"
	c.Update(harness.Build(&rbacv1.ClusterRole{}, "", role.Name), harness.Annotation(lastKey, "true"))
	for event := range versions.ResultChan() {
		version, isRole := event.Object.(*rbacv1.ClusterRole)
		if !isRole || event.Type != watch.Modified || !covers(version, c.memcached.Group) {
			c.t.Fatalf("%s lost its rules: %s %+v", role.Name, event.Type, event.Object)
		}
		if version.Annotations[lastKey] != "" {
			return
		}
	}
	c.t.Fatalf("the watch of %s ended early", role.Name)
}

func (r *release) rollBack(revision int) {
	r.t.Helper()
	r.helm("rollback", "sexton", strconv.Itoa(revision), "--wait")
	r.awaitRollout()
}

func (c *cluster) uninstallWithPlugin() {
	c.t.Helper()
	uninstall := exec.CommandContext(c.t.Context(), *plugin, "uninstall", "--yes", "--kubeconfig", *kubeconfig)
	if output, err := uninstall.CombinedOutput(); err != nil {
		c.t.Fatalf("kubectl sexton uninstall: %v\n%s", err, output)
	}
}

func TestPluginUninstallsAndAnUpgradeOrARollbackUndoesThat(t *testing.T) {
	eachHelm(t, func(t *testing.T, helm string) {
		c := connect(t)
		r := c.install(helm, quickRollouts...)
		objects := c.marked()

		for _, start := range []func(){func() { r.upgrade(quickRollouts...) }, func() { r.rollBack(1) }} {
			c.uninstallWithPlugin()
			if marks := c.marksOn(objects); len(marks) > 0 {
				t.Fatalf("left behind: %q", marks)
			}
			start()
			c.awaitService()
			c.awaitHeld(objects[0])
		}

		t.Log("Where the hook cannot run, the plugin does its work.")
		c.uninstallWithPlugin()
		r.helm("uninstall", "sexton", "--wait", "--no-hooks")
		c.expectNoTrace(objects)
	})
}

// unblockAfterwards takes the finalizers off owners that no operator will, and whose namespace would outlive the test.
func (c *cluster) unblockAfterwards(owners ...*harness.Object) {
	c.t.Cleanup(func() {
		for _, owner := range owners {
			unblock := client.RawPatch("application/merge-patch+json", []byte(`{"metadata": {"finalizers": null}}`))
			must(c.t, client.IgnoreNotFound(c.API.Patch(c.afterwards(), owner.DeepCopy(), unblock)))
		}
	})
}
