package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/test/harness"
)

// releaseAll uninstalls the operator, deletes some owners, and waits for their records.
func (s memcachedShop) releaseAll(owners ...*harness.Object) {
	s.operator.Uninstall()
	s.deleteEach(owners)
	for _, owner := range owners {
		s.AwaitPhase(owner, v1alpha1.PhaseFinished)
	}
}

func TestWhatLooksLikeAReleasedOwnersIsListedAndNeverDeleted(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAfterGone("1s"))
	term, cache := s.terminal(t), s.finalizedOwner("cache")
	s.owner("cache-2")
	madeFor := harness.Annotation("made-for", string(cache.GetUID()))
	byUID := s.operator.Create(harness.Secret(s.namespace, "tls", madeFor))
	alike := []*harness.Object{
		s.operator.Create(harness.Deployment(s.namespace, "cache-pooler")),
		s.operator.Create(harness.Secret(s.namespace, "standby.cache.credentials")),
		s.operator.Create(harness.Service(s.namespace, "primary", harness.Label("cluster-name", "cache"))),
	}
	strangers := []*harness.Object{
		s.child("cache-2-settings"),
		s.child("memcached"),
		s.operator.Create(harness.ConfigMap(s.operator.Namespace, "cache-elsewhere")),
	}
	s.releaseAll(cache)

	for _, command := range []string{"leaks", "scan"} {
		found := term.ask(command, "-n", s.namespace)
		found.expectListed(report.HasOwnersUID, byUID)
		found.expectListed(report.LooksOwned, alike...)
		found.expectUnlisted(report.LooksOwned, strangers...)
		if command := found.expect(report.LooksOwned).Command; !strings.HasPrefix(command, "kubectl get") {
			t.Errorf("a guess comes with the command %s", command)
		}
	}
	s.Survive(append(alike, byUID)...)

	term.ask(target("resolve", cache)...)
	term.ask("scan", "-n", s.namespace).expectUnlisted(report.LooksOwned, alike...)
}

func TestLeaksReadsTheFileOfARelease(t *testing.T) {
	s := openShop(harness.Shared(t), patient...)
	term, dir := s.terminal(t), t.TempDir()
	cache := s.operator.SetStatus(s.finalizedOwner("cache"), map[string]any{"instanceID": "db-7100"})
	pooler := s.child("cache-pooler")
	s.operator.Uninstall()
	s.Delete(cache)
	s.Update(harness.Namespace(s.namespace), harness.Label(v1alpha1.ModeKey, ""))
	file := filepath.Join(dir, "cleanup.yaml")
	term.ask(target("release", cache, "--record", file, "--yes")...)
	s.CatchUp()
	if record := s.Record(cache); record != nil {
		s.Kubectl("delete", "cleanup", record.Name)
	}
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	save := func(name, text string) string {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}

	for _, path := range []string{file, save("windows.yaml", "\ufeff"+strings.ReplaceAll(string(text), "\n", "\r\n"))} {
		leaks := term.askWithStatus(2, "leaks", "-n", s.namespace, "--record", path, "--exit-code")
		leaks.expect(report.Identifier, "db-7100")
		leaks.expectListed(report.LooksOwned, pooler)
	}
	term.expectError([]string{"leaks", "--record", save("notes.txt", "hunter2")}, "notes.txt", "document 1")
	term.expectError([]string{"leaks", "--record", save("empty.yaml", "")}, "no record")
}

func TestReleasesAreRestoredAndResolvedInBulk(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAfterGone("1s"))
	term, other := s.terminal(t), s.Namespace("other")
	var owners []*harness.Object
	for _, name := range []string{"a", "b", "c", "taken"} {
		status := map[string]any{"instanceID": "db-" + name}
		owners = append(owners, s.operator.SetStatus(s.finalizedOwner(name), status))
	}
	elsewhere := s.operator.AddFinalizer(s.Create(s.memcached.New(other, "a")), memcachedFinalizer)
	s.releaseAll(append(owners, elsewhere)...)
	s.owner("taken")
	operator := s.Operator(s.operator.Namespace, s.operator.Name)
	operator.Grant("", s.memcached.Rights())
	operator.FollowReplicas()
	deployment := s.Get(harness.Deployment(operator.Namespace, operator.Name))

	plan := term.ask("restore", "-n", s.namespace, "--dry-run")
	plan.expectListed(report.Restorable, owners[:3]...)
	plan.expectListed(report.Failure, owners[3])
	term.expectError([]string{"restore", "-n", s.namespace}, "--yes")
	term.expectError([]string{"restore", "-n", s.namespace, "--set", "spec.a=b"}, "one record")

	// The connection breaks while the second owner is alive: after two stops, and the first owner's four writes.
	broken := term.run("restore", "-n", s.namespace, "--yes", "--server="+s.failingAfter(t, 7))
	expectMention(t, "the error", broken.Stderr, "after 1 of 3", "ALIVE", "STOPPED")
	// A second try that cannot see the operator stop must not start it either.
	operator.StartPod()
	impatient := term.run("restore", "-n", s.namespace, "--yes", "--timeout=1s")
	expectMention(t, "the error", impatient.Stderr, "has not stopped", "ALIVE", "STOPPED")
	operator.StopPod()
	if replicas, _, _ := unstructured.NestedInt64(s.Get(deployment).Object, "spec", "replicas"); replicas != 0 {
		t.Fatalf("the operator runs, and %s is alive", harness.Describe(owners[1]))
	}

	finished := make(chan harness.Result)
	go func() { finished <- term.run("restore", "--all", "-n", s.namespace, "--yes", "-o", "json") }()
	started := s.Await(deployment, "is started again", func(o *harness.Object) bool {
		replicas, _, _ := unstructured.NestedInt64(o.Object, "spec", "replicas")
		return replicas == 1
	})
	for _, name := range []string{"a", "b", "c"} {
		operator.RemoveFinalizer(s.expectHandedBack(t, s.namespace, name, "db-"+name), memcachedFinalizer)
	}
	result := term.decode(<-finished, 1)
	result.expectListed(report.Resolved, owners[:3]...)
	result.expect(report.Failure, "name is taken")
	if marks := started.GetAnnotations(); marks[v1alpha1.StoppedKey] != "" {
		t.Errorf("the operator still has %v", marks)
	}

	both := []string{"resolve", s.Record(owners[3]).Name, s.Record(elsewhere).Name}
	term.expectError(both, "--yes")
	term.ask(append(both, "--yes")...).expectListed(report.Resolved, owners[3], elsewhere)
	term.expectError(target("resolve", elsewhere), "no unresolved release")
	for _, namespace := range []string{s.namespace, other} {
		term.ask("leaks", "-n", namespace, "--exit-code")
		term.ask("resolve", "-n", namespace)
	}
}
