package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/test/controlplane"
	"sexton.dev/sexton/test/harness"
)

func closedPort(t *testing.T) string {
	t.Helper()
	address, err := controlplane.FreeAddress()
	if err != nil {
		t.Fatal(err)
	}
	return address
}

// These share a control plane, one after another, because each looks at the whole cluster or breaks it.
func TestPluginWithNoController(t *testing.T) {
	t.Parallel()
	bare := harness.Bare(t, controlplane.Options{})
	for _, story := range []struct {
		name string
		tell func(*testing.T, memcachedShop)
	}{
		{"scan finds each sort of leak, and nothing else", scanFindsLeaks},
		{"release needs a file for its records", releaseRecordsToAFile},
		{"Sexton's configuration counts, and uninstall stops it", configurationCountsUntilUninstall},
		{"why names dead conversion and an unavailable API", whyNamesBrokenAPIs},
	} {
		t.Run(story.name, func(t *testing.T) {
			env := bare.Scope(t)
			s := memcachedShop{Env: env, namespace: env.PlainNamespace("shop")}
			s.operator = env.Operator(env.PlainNamespace("ops"), "memcached-operator")
			s.memcached = env.Kind("Memcached", harness.NotOptedIn(), harness.ManagedBy(s.operator))
			story.tell(t, s)
		})
	}
}

func scanFindsLeaks(t *testing.T, s memcachedShop) {
	term := s.terminal(t)
	cache := s.owner("cache")
	s.child("sound", harness.OwnedBy(cache))
	term.ask("scan", "-A", "--exit-code")

	// Otherwise the garbage collector would take what has no owner before the scan sees it.
	s.Plane.StopControllerManager()
	defer func() {
		if err := s.Plane.RestartControllerManager(); err != nil {
			t.Fatal(err)
		}
	}()
	stuck, lost := s.finalizedOwner("stuck"), s.owner("lost")
	found := map[report.Reason]*harness.Object{
		report.Stuck:              stuck,
		report.MalformedReference: s.child("malformed", harness.MisownedBy(cache)),
		report.IllegalReference:   s.clusterRoleOf(cache, harness.OwnedBy(cache)),
		report.OwnerGone:          s.child("ownerless", harness.OwnedBy(lost)),
		report.KindGone: s.child("kindless", harness.Reference(metav1.OwnerReference{
			APIVersion: "gone.example.com/v1",
			Kind:       "Gone",
			Name:       "..",
			UID:        "1",
		})),
		report.StrayFinalizer: s.owner("stray", harness.Finalizer(v1alpha1.Finalizer)),
	}
	s.deleteEach([]*harness.Object{stuck, lost})
	s.Configure(s.memcached, "release-after", "soon")
	webhook := s.Validating(s.leftoverWebhook())

	for _, scope := range []string{"-A", "-n=" + s.namespace} {
		scan := term.askWithStatus(2, "scan", scope, "--stuck-after=0s", "--exit-code")
		if scope != "-A" {
			delete(found, report.IllegalReference)
		}
		for reason, object := range found {
			scan.expectListed(reason, object)
		}
		scan.expect(report.BadSettings, s.memcached.Name, "soon")
		scan.expect(blocked(v1alpha1.BlockedDeadWebhook), s.leftoverWebhook().Name)
		if len(scan.Findings) != len(found)+2 {
			t.Errorf("scan %s finds more:\n%s", scope, scan.text)
		}
	}
	s.Delete(webhook)
}

func releaseRecordsToAFile(t *testing.T, s memcachedShop) {
	cache := s.operator.SetStatus(s.finalizedOwner("cache"), map[string]any{"instanceID": "crn:db:7100"})
	s.operator.CrashLoop()
	namespace := s.deleteNamespace(cache)
	term, file := s.terminal(t), filepath.Join(t.TempDir(), "records.yaml")

	why := term.ask(target("why", namespace)...)

	why.expect(report.NotInstalled)
	why.expect(report.Candidate, s.operator.ID(), "CrashLoopBackOff")
	term.expectError(target("release", namespace, "--yes"), "--record")
	term.expectError(target("release", namespace, "--yes", "--record", os.DevNull), "not a regular file")
	expectMention(t, "the next command", why.next(releaseCommand), "--record")
	term.paste(why.next(releaseCommand) + " --record " + file)
	s.AwaitGone(namespace)
	records, err := os.ReadFile(file)
	if err != nil || strings.Count(string(records), "kind: Cleanup") != 1 {
		t.Fatalf("want one record, got %v:\n%s", err, records)
	}
	expectMention(t, "the record", string(records), "crn:db:7100", "state: Released")
}

func configurationCountsUntilUninstall(t *testing.T, s memcachedShop) {
	home := s.PlainNamespace("sexton")
	text, err := os.Open(filepath.Join(harness.Root(t), "config/manager/deployment.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	defer text.Close()
	shipped, err := harness.ParseObjects(text)
	if err != nil {
		t.Fatal(err)
	}
	shipped[0].SetNamespace(home)
	s.Create(shipped[0])
	cache, held := s.finalizedOwner("cache"), s.owner("held", harness.Finalizer(v1alpha1.Finalizer))
	s.deleteEach([]*harness.Object{cache, held})
	term := s.terminal(t)
	release := target("release", cache, "--yes", "--record", filepath.Join(t.TempDir(), "records.yaml"))

	term.expectError(release, "refusing", "sexton-config")
	s.Create(harness.ConfigMap(home, "sexton-config", harness.Field("data", map[string]any{
		"config.yaml": "kinds: {" + s.memcached.Name + ": {protect-finalizers: " + memcachedFinalizer + "}}",
	})))
	term.expectError(release, "nothing that release may do")
	term.ask(target("why", held)...).expect(report.NotRunning, home)
	term.shell(term.ask("status").next("kubectl describe"))

	term.expectError([]string{"uninstall"}, "no terminal")
	s.Get(held)
	term.paste("kubectl sexton uninstall")
	s.AwaitGone(held)
	s.Await(harness.Build(&appsv1.Deployment{}, home, "sexton"), "is scaled to zero", func(o *harness.Object) bool {
		spec, _ := o.Object["spec"].(map[string]any)
		return spec["replicas"] == int64(0)
	})
	if !hasOperatorFinalizer(s.Get(cache)) {
		t.Error("uninstall took the operator's finalizer")
	}
}

func whyNamesBrokenAPIs(t *testing.T, s memcachedShop) {
	migrated := s.Kind("Gateway", harness.NotOptedIn(), harness.InGroup("migrated.example.com"))
	cache := s.finalizedOwner("cache")
	gateway := s.Create(migrated.New(s.namespace, "gateway", harness.Finalizer(memcachedFinalizer)))
	namespace := s.deleteNamespace(gateway)
	s.Await(cache, "is terminating", harness.Terminating)
	s.breakConversion(t, s.memcached, false)
	s.breakConversion(t, migrated, true)
	s.addUnavailableAPI()
	s.AwaitRefusal(gateway)
	s.Eventually("the API server has found the API unavailable", func() bool {
		return strings.Contains(s.Kubectl("get", "apiservice", "v1.metrics.example.com").Stdout, "False")
	})
	term := s.terminal(t)

	why := term.ask(target("why", namespace)...)

	why.expectListed(report.Terminating, cache)
	why.expect(blocked(v1alpha1.BlockedConversionFailed), s.memcached.Name)
	why.expect(blocked(v1alpha1.BlockedConversionFailed), migrated.Name)
	why.expect(report.APIServiceUnavailable)
	defer term.shell(why.next("kubectl delete apiservice v1.metrics.example.com"))
	term.ask(target("why", gateway)...).expect(blocked(v1alpha1.BlockedConversionFailed), migrated.Name)
	// The version in which it is stored still works.
	why.next(releaseCommand)
	result := term.askWithStatus(1,
		target("release", namespace, "--yes", "--record", filepath.Join(t.TempDir(), "records.yaml"))...)
	result.expect(report.APIServiceUnavailable)
	s.AwaitGone(cache)
}
