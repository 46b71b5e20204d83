package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

func TestTeardownHoldEndsWithAReleaseItsDeadlineOrItsOptIn(t *testing.T) {
	env := harness.Shared(t)
	kind := env.Kind("Memcached", releaseAfterGone("1s"))
	ends := map[string]func(cloudTeam){
		"crashed": func(c cloudTeam) {
			c.operator.CrashLoop()
			c.Update(c.namespace, harness.Annotation(v1alpha1.ReleaseAfterDownKey, "1s"))
		},
		"evicted": func(c cloudTeam) { c.operator.StopPod() },
		"overdue": func(c cloudTeam) { c.Update(c.namespace, harness.Annotation(v1alpha1.TeardownTimeoutKey, "1s")) },
		"out":     func(c cloudTeam) { c.Update(c.namespace, harness.Label(v1alpha1.ModeKey, "")) },
	}
	teams, owners := map[string]cloudTeam{}, map[string]*harness.Object{}
	for name := range ends {
		teams[name], owners[name] = heldTeam(t, env, kind, name)
	}

	for name, end := range ends {
		teams[name].awaitHold()
		end(teams[name])
	}

	env.AwaitGone(teams["out"].Credentials, teams["out"].operator.Pod)
	env.RemoveFinalizer(owners["out"], harness.CloudFinalizer)
	env.AwaitGone(teams["out"].namespace)
	for name, deadline := range map[string]string{
		"crashed": "release-after-down",
		"evicted": "release-after-gone",
		"overdue": "release-after-gone",
	} {
		env.AwaitGone(teams[name].namespace)
		entry := harness.FinalizerIn(env.AwaitPhase(owners[name], v1alpha1.PhaseFinished), harness.CloudFinalizer)
		if entry.State != v1alpha1.FinalizerReleased || !strings.Contains(entry.Reason, deadline) {
			t.Errorf("%s was not released by %s: %+v", harness.Describe(owners[name]), deadline, entry)
		}
	}
}

func TestTeardownTimeoutOfANamespaceIsNoLongerThanItsKindAllows(t *testing.T) {
	env := harness.Shared(t)
	c := newCloudTeam(t, env, env.Kind("Memcached", briefHold), "team", "")
	c.Freeze()
	db := c.Provision("db")
	env.Update(c.namespace, harness.Annotation(v1alpha1.TeardownTimeoutKey, "3650d"))
	env.CatchUp()

	env.Delete(c.namespace)

	env.AwaitGone(c.operator.Pod, c.Credentials)
	env.RemoveFinalizer(db, harness.CloudFinalizer)
}

// readFaults go between Sexton and the API server. Watches and writes always pass.
type readFaults struct {
	throttled atomic.Bool
	// slowRoles stands for so many Roles that listing them takes longer than a webhook may.
	slowRoles atomic.Bool
}

func (f *readFaults) intercept(w http.ResponseWriter, r *http.Request, apiServer http.Handler) {
	reads := r.Method == http.MethodGet && !r.URL.Query().Has("watch")
	if reads && f.throttled.Load() {
		w.Header().Set("Retry-After", "1")
		http.Error(w, "too many requests", http.StatusTooManyRequests)
		return
	}
	if reads && strings.Contains(r.URL.Path, rbacv1.GroupName) {
		lifted := func(context.Context) (bool, error) { return !f.slowRoles.Load(), nil }
		if wait.PollUntilContextCancel(r.Context(), 100*time.Millisecond, true, lifted) != nil {
			return
		}
	}
	apiServer.ServeHTTP(w, r)
}

func TestTeardownHoldOutlastsRestartsFailedReadsTyposAndPauses(t *testing.T) {
	env := harness.Private(t)
	// Dry runs stand in for the namespace controller, so that one wrong answer does not spoil the checks after it.
	env.Plane.StopControllerManager()
	var reads readFaults
	env.Sexton.Kube = harness.Proxy(t, env.Sexton.Kube, reads.intercept)
	env.Sexton.Start()
	kind, backups := env.Kind("Memcached"), env.Kind("Backup", harness.NotOptedIn())
	env.Create(backups.New(env.PlainNamespace("archive"), "nightly", harness.Finalizer(harness.CloudFinalizer)))
	c, db := heldTeam(t, env, kind, "team")
	env.Delete(db)
	// A hold that only lets the pods go first names no kind.
	held := func() bool { return strings.Contains(fmt.Sprint(c.tryEmptying()), kind.Name) }
	annotate := func(object *harness.Object, key, value string) func(bool) {
		return func(on bool) {
			if on {
				env.Update(object, harness.Annotation(key, value))
			} else {
				env.Update(object, harness.Annotation(key, ""))
			}
			env.CatchUp()
		}
	}
	restart := func(on bool) {
		if on {
			c.operator.CrashLoop()
		} else {
			c.operator.Ready(6, time.Now())
		}
	}
	faults := []struct {
		name   string
		period time.Duration
		toggle func(on bool)
	}{
		{"a typo on the namespace", time.Second, annotate(c.namespace, v1alpha1.TeardownTimeoutKey, "30 min")},
		{"a typo on the CRD", time.Second, annotate(kind.CRD, v1alpha1.ReleaseAfterGoneKey, "soon")},
		{"Sexton's pause", time.Second, annotate(db, v1alpha1.PausedKey, "true")},
		{"another tool's pause", time.Second, annotate(db, "strimzi.io/pause-reconciliation", "true")},
		{"the operator's restart", harness.Quiet, restart},
		{"429 for every read", 5 * time.Second, reads.throttled.Store},
		{"slow lists of Roles", 5 * time.Second, reads.slowRoles.Store},
	}

	for _, fault := range faults {
		env.Eventually("the namespace is held before "+fault.name, held)
		fault.toggle(true)
		if !lasts(t, fault.period, held) {
			t.Errorf("%s ended the hold", fault.name)
		}
		fault.toggle(false)
	}

	t.Log("Nor does a failed read hand the operator's other kinds to the operator that Sexton keeps alive.")
	awaitRefusal(t, env, backups.CRD)
	reads.throttled.Store(true)
	refusal, _ := guardsAnswer(t, env.Client, backups.CRD)
	reads.throttled.Store(false)
	expectMention(t, "the answer to deleting a CRD", refusal, v1alpha1.AllowDeleteKey)

	t.Log("A namespace lengthens its hold to an hour at most, since the kind sets no time.")
	annotate(c.namespace, v1alpha1.TeardownTimeoutKey, "3650d")(true)
	env.Eventually("the namespace is held", held)
	want := env.Get(c.namespace).GetDeletionTimestamp().Add(time.Hour)
	if got := deadlineIn(fmt.Sprint(c.tryEmptying())); !got.Equal(want) {
		t.Errorf("the hold ends at %s, want %s", got, want)
	}
	expectStanding(t, env, "the operator", append(c.parts(), c.operator.Pod, c.Credentials)...)
	c.Thaw()
	env.AwaitGone(db)
	c.expectNoLeak()
}

func TestTeardownHoldNeedsAWebhookButNoLeader(t *testing.T) {
	env := harness.Private(t)
	env.Sexton.Start()
	kind := env.Kind("Database", releaseAfterGone("1s"))
	c, _ := heldTeam(t, env, kind, "team")
	c.awaitHold()
	expectHeld := func(when string, want bool) {
		t.Helper()
		env.Eventually(when, func() bool { return (c.tryEmptying() != nil) == want })
	}

	t.Log("A delete by name never reaches the webhook, which a collection's does.")
	quiet := env.Namespace("quiet")
	env.Plane.StopControllerManager()
	env.Create(harness.ConfigMap(quiet, "collected"))
	expectHeld("the namespace is held", true)
	allowed := func() float64 {
		return env.Metrics().Sum("sexton_admission_requests_total", "webhook", "teardown", "result", "unchanged")
	}
	env.CatchUp()
	before := allowed()
	env.Delete(env.Create(harness.ConfigMap(quiet, "named")))
	err := env.API.DeleteAllOf(t.Context(), &corev1.ConfigMap{}, client.InNamespace(quiet))
	if err != nil || allowed() != before+1 {
		t.Errorf("the webhook allowed %v requests, want only the collection's one (%v)", allowed()-before, err)
	}

	t.Log("A dead Sexton holds nothing. The next one holds again while the dead one still has the lease.")
	env.Sexton.Restart("--leader-elect")
	env.AwaitMetric(1, "sexton_holds")
	env.Sexton.Kill()
	expectHeld("a dead webhook holds nothing", false)
	env.Sexton.Start("--leader-elect")
	expectHeld("a replica holds", true)
	env.AwaitMetric(1, "sexton_holds")

	t.Log("Switched off, it takes its mark back.")
	marked := func(namespace *harness.Object) bool { return namespace.GetAnnotations()[v1alpha1.TeardownKey] != "" }
	env.Sexton.Restart("--mode=off")
	expectHeld("--mode=off holds nothing", false)
	env.Await(c.namespace, "has lost its mark", not(marked))
	env.Sexton.Restart()
	env.Await(c.namespace, "is marked", marked)

	t.Log("So does uninstalling, with no Sexton running.")
	env.Sexton.Kill()
	runUninstall(t, env, env.Sexton.Kube)
	if marked(env.Get(c.namespace)) {
		t.Error("uninstall left the mark")
	}
	validating := harness.Build(&registrationv1.ValidatingWebhookConfiguration{}, "", "sexton")
	env.AwaitGone(validating)

	t.Log("Installed again, it lets the operator finish.")
	env.Sexton.Start()
	expectHeld("the namespace is held again", true)
	if err := env.Plane.RestartControllerManager(); err != nil {
		t.Fatal(err)
	}
	c.Thaw()
	c.expectCleanEnd()

	t.Log("Without the validating configuration it is not ready, and says why.")
	env.Sexton.Kill()
	env.Delete(validating)
	for _, role := range env.List(harness.Build(&rbacv1.ClusterRole{}, "", "")) {
		if strings.HasPrefix(role.GetName(), "sexton-") {
			env.Delete(&role) // The harness's own, which may create configurations.
		}
	}
	env.Sexton.Launch()
	env.Eventually("Sexton names what it lacks", func() bool {
		return strings.Contains(env.Sexton.Log(), "ValidatingWebhookConfiguration sexton")
	})
}
