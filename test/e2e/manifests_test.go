package e2e

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/test/harness"
)

const (
	hexKey  = "9f86d081884c7d659a2feaa0c55ad015"
	uuidKey = "1b4e28ba-2fa1-11d2-883f-0016d3cca427"
)

var pemKey = base64.StdEncoding.EncodeToString(
	[]byte("-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBg\n-----END PRIVATE KEY-----"))

// secretiveOwner has credentials in many forms. Those that can have "sesame" in them do.
func (s memcachedShop) secretiveOwner(namespace, name string) *harness.Object {
	owner := s.Create(s.memcached.New(namespace, name, harness.Finalizer(memcachedFinalizer),
		harness.Field("spec.adminPassword", "sesame-spec"), harness.Field("spec.tenantID", "sesame-named"),
		harness.Field("spec.dsn", "app:sesame-dsn@tcp(db:3306)/shop"),
		harness.Field("spec.passwordSecretRef.name", "db-login"),
		harness.Field("spec.env", []any{map[string]any{"name": "NEXTAUTH_SECRET", "value": hexKey}}),
		harness.Field("spec.values", "auth:\n  rootPw: sesame-helm\n"), harness.Field("spec.tls.key", pemKey),
		harness.Field("spec.init", "CREATE USER app IDENTIFIED BY 'sesame-sql';"),
		harness.Field("spec.license", uuidKey),
		harness.Annotation("kopf.zalando.org/last-handled-configuration", `{"spec":{"old":"sesame-kopf"}}`),
		harness.Annotation(corev1.LastAppliedConfigAnnotation, `{"spec":{"old":"sesame-applied"}}`)))
	return s.operator.SetStatus(owner, map[string]any{
		"token": "sesame-status", "url": "postgres://app:sesame-url@db/shop?sig=sesame-query",
		"conditions": []any{map[string]any{
			"type":    "Ready",
			"status":  "False",
			"message": "db-login gives amqp://app:sesame-condition@queue/orders, which rejects " + hexKey,
		}},
	})
}

func TestCredentialsAppearInNoRecordEventLogOrOutput(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAtOnce, harness.Set("redact", ".spec.tenantID"))
	term := s.terminal(t)
	cache, byHand := s.secretiveOwner(s.namespace, "cache"), s.secretiveOwner(s.PlainNamespace("plain"), "by-hand")

	denial := `neither "sesame-sql" nor ` + hexKey + ` will do, nor sesame-named or ` + pemKey[:30]
	backend, _ := s.DenyingBackend(denial)
	webhook := s.Validating(harness.Webhook(s.memcached, backend))
	s.AwaitRefusal(cache)
	s.Delete(cache)
	s.Delete(byHand)
	blocked := s.AwaitPhase(cache, v1alpha1.PhaseBlocked)
	expectMention(t, "the Event", s.AwaitEvent(cache, "Blocked").Note,
		`denied the request: neither "REDACTED" nor REDACTED will do`)
	why := term.ask(target("why", cache)...)
	expectMention(t, "why", why.text, "db-login gives amqp://queue/orders, which rejects REDACTED")
	s.Delete(webhook)
	record := s.AwaitPhase(cache, v1alpha1.PhaseFinished)
	file := filepath.Join(t.TempDir(), "records.yaml")
	if err := os.WriteFile(file, nil, 0o644); err != nil {
		t.Fatal(err)
	}
	released := term.ask(target("release", byHand, "--yes", "--record", file)...)

	selector := v1alpha1.RecordNamespaceKey + "=" + s.namespace + "," + v1alpha1.RecordKindKey + "=Memcached"
	stored := s.Kubectl("get", "cleanups", "-l", selector, "-o", "yaml").Stdout
	expectMention(t, "the record", stored, record.Name, "postgres://db/shop")
	// Kubernetes 1.30 drops a CRD's selectable fields.
	if s.Kubectl("get", "crd", "cleanups.sexton.dev", "-o=jsonpath={..selectableFields}").Stdout != "" {
		expectMention(t, "the selection",
			s.Kubectl("get", "cleanups", "--field-selector=spec.owner.namespace="+s.namespace).Stdout, record.Name)
	}
	filed := readRecordFile(t, file)
	for place, text := range map[string]string{
		"the record":         stored,
		"the blocked record": fmt.Sprint(blocked.Status, blocked.Status.Blocker),
		"the filed record":   fmt.Sprint(filed[0]),
		"the Events":         fmt.Sprint(s.Events(cache), s.Events(byHand)),
		"the log":            s.Sexton.Log(),
		"why":                why.text,
		"release":            released.text,
		"leaks":              term.ask("leaks", "-n", s.namespace).text,
		"restore":            term.ask("restore", record.Name, "--dry-run").text,
	} {
		for _, credential := range []string{"sesame-", hexKey, uuidKey, pemKey[:30]} {
			if at := strings.Index(text, credential); at >= 0 {
				t.Errorf("%s: ...%.300s", place, text[max(0, at-200):])
			}
		}
	}

	var manifest harness.Object
	if err := json.Unmarshal([]byte(s.Manifest(record)), &manifest); err != nil {
		t.Fatal(err)
	}
	expectSameContent(t, cache, &manifest)
}

// readRecordFile checks that a file is private, and returns the record and the Secret that are all that it has.
func readRecordFile(t *testing.T, path string) []*harness.Object {
	t.Helper()
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the file is not private: %v, %v", info.Mode(), err)
	}
	objects, err := harness.ParseObjects(file)
	if err != nil || len(objects) != 2 || objects[0].GetKind() != "Cleanup" || objects[1].GetKind() != "Secret" {
		t.Fatalf("want a record and a Secret, got %d objects, %v", len(objects), err)
	}
	return objects
}

// expectSameContent compares all that a user or an operator has written.
func expectSameContent(t *testing.T, want, got *harness.Object) {
	t.Helper()
	content := func(o *harness.Object) []any {
		annotations := o.GetAnnotations()
		delete(annotations, v1alpha1.AddedByKey)
		delete(annotations, v1alpha1.RestoredFromKey)
		return []any{o.Object["spec"], o.Object["status"], o.GetLabels(), fmt.Sprint(annotations)}
	}
	if diff := cmp.Diff(content(want), content(got)); diff != "" {
		t.Errorf("the content differs (-want +got):\n%s", diff)
	}
}

func TestOnlyAReleaseStoresAManifestAndLeaksShowsOneThatIsMissing(t *testing.T) {
	s := openShop(harness.Shared(t), patient...)
	term := s.terminal(t)
	cache := s.operator.SetStatus(s.finalizedOwner("cache"), map[string]any{"instanceID": "db-7100"})
	s.operator.Uninstall()
	s.Delete(cache)
	waiting := s.awaitOperatorState(cache, v1alpha1.OperatorGone)
	secret := harness.Secret(harness.SystemNamespace, waiting.Name)
	if s.Find(secret) != nil || len(waiting.Spec.Identifiers) != 1 {
		t.Errorf("want an identifier and no Secret while it only waits: %+v", waiting.Spec)
	}

	term.ask(target("release", cache, "--yes")...)
	expectMention(t, "the manifest",
		s.Manifest(s.AwaitPhase(cache, v1alpha1.PhaseFinished)), "db-7100", memcachedFinalizer)
	term.ask("leaks", "-n", s.namespace).expect(report.Restorable)
	s.Delete(s.Get(secret))

	leaks := term.ask("leaks", "-n", s.namespace)
	leaks.expect(report.Identifier, "db-7100")
	leaks.expect(report.ManifestMissing, secret.GetName())
	if len(leaks.with(report.Restorable)) > 0 {
		t.Errorf("a restore is offered:\n%s", leaks.text)
	}
	term.expectError([]string{"restore", waiting.Name, "--yes"}, "its manifest is missing", "kubectl sexton resolve")
}

func TestManifestTooLargeForASecretIsReleasedOnlyToAFile(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAtOnce)
	noise := make([]byte, corev1.MaxSecretSize+10_000)
	_, _ = rand.Read(noise) // It never fails.
	cache := s.finalizedOwner("cache", harness.Field("spec.archive", base64.StdEncoding.EncodeToString(noise)))
	s.Delete(cache)

	record := s.AwaitPhase(cache, v1alpha1.PhaseBlocked)
	blocker := record.Status.Blocker
	expectMention(t, "the blocker", string(blocker.Reason)+blocker.Message+blocker.Fix,
		"ManifestNotStored", "1 MiB", "--record")
	if state := harness.FinalizerIn(record, memcachedFinalizer).State; state != v1alpha1.FinalizerWaiting {
		t.Errorf("the finalizer is %s", state)
	}
	s.staysStuck(cache)

	file := filepath.Join(t.TempDir(), "records.yaml")
	s.terminal(t).ask(target("release", cache, "--yes", "--record", file)...)
	s.AwaitGone(cache)
	readRecordFile(t, file)
}

func TestReleaseOffersAFileToSomebodyWhoMayNotCreateTheSecret(t *testing.T) {
	s := openPlainShop(harness.Shared(t))
	term := s.terminal(t)
	cache := s.owner("cache", harness.Finalizer(memcachedFinalizer), harness.Field("spec.password", "hunter2"))
	s.Delete(cache)
	person := s.Account(s.namespace, "person")
	person.Grant("", harness.Rights("*", "*", "get", "list"),
		s.memcached.Rights(), harness.Rights("sexton.dev", "cleanups"))
	release := target("release", cache, "--yes", "--as="+person.User())

	refusal := term.askWithStatus(1, release...)

	refusal.expect(report.Failure, "secrets", "forbidden", harness.SystemNamespace)
	expectMention(t, "the offer", refusal.next(releaseCommand), "--record")
	if !hasOperatorFinalizer(s.Get(cache)) || s.Record(cache) != nil {
		t.Error("the refusal came after a write")
	}

	// Somebody with more rights can bring the file into the cluster, and restore from it.
	file := filepath.Join(t.TempDir(), "records.yaml")
	term.ask(append(release, "--record", file)...)
	s.Kubectl("create", "-f", file)
	term.ask("restore", readRecordFile(t, file)[0].GetName(), "--yes", "--wait=false")
	expectSameContent(t, cache, s.Get(s.memcached.New(s.namespace, "cache")))
}

func TestDeepAndLongOwnersAreRecordedWholeAndCheaply(t *testing.T) {
	s := openShop(harness.Private(t), releaseAtOnce)
	s.startSexton()
	var deep any = slices.Repeat([]any{"a"}, 29_000)
	for range 600 {
		deep = map[string]any{"n": deep}
	}
	owners := []*harness.Object{
		s.finalizedOwner("deep", harness.Field("spec.tree", deep)),
		s.finalizedOwner("long", harness.Field("spec.text", strings.Repeat("token=", 200_000/6))),
	}

	s.deleteEach(owners)

	for _, owner := range owners {
		var manifest harness.Object
		record := s.AwaitPhase(owner, v1alpha1.PhaseFinished)
		if allocated := s.Metrics().Sum("go_memstats_alloc_bytes_total"); allocated > 400<<20 {
			t.Fatalf("Sexton has allocated %.0f MiB", allocated/(1<<20))
		}
		if err := json.Unmarshal([]byte(s.Manifest(record)), &manifest); err != nil {
			t.Fatal(err)
		}
		expectSameContent(t, owner, &manifest)
	}
}

func TestUninstallWarnsOfUnresolvedReleases(t *testing.T) {
	s := openShop(harness.Private(t))
	s.earlierRecord(t, "cache")

	result := s.terminal(t).run("uninstall", "--yes")

	plan, progress, _ := strings.Cut(strings.Join(strings.Fields(result.Stdout), " "), "Stopping the webhook")
	for place, text := range map[string]string{"the plan": plan, "the result": progress} {
		expectMention(t, place, text, "1 release is unresolved", "Keep namespace "+harness.SystemNamespace)
	}
}
