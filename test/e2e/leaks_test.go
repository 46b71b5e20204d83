package e2e

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/record"
	"sexton.dev/sexton/test/harness"
)

func TestReleasedOwnerIsListedAndHandedBackToItsReinstalledOperator(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAfterGone("2s"), childrenByName, labelLinksOnly)
	term, doomed := s.terminal(t), s.Namespace("doomed")
	cache := s.operator.SetStatus(s.finalizedOwner("cache", harness.Field("spec.password", "hunter2")),
		map[string]any{"instanceID": "db-7100"})
	kept := s.child("cache-data", harness.NamesOwner(cache), harness.Annotation(v1alpha1.KeepKey, "true"))
	other := s.operator.AddFinalizer(s.Create(s.memcached.New(doomed, "other")), memcachedFinalizer)
	s.operator.SetStatus(other, map[string]any{"instanceID": "db-7101"})
	s.Eventually("the counter is there before the first release", func() bool {
		return s.Metrics().Has("sexton_finalizers_released_total", "kind", s.memcached.Name, "operator_state", "Gone")
	})

	s.operator.Uninstall()
	s.Delete(cache)
	s.Delete(harness.Namespace(doomed))
	expectMention(t, "the countdown", s.AwaitEvent(cache, "ReleaseScheduled").Note,
		memcachedFinalizer, "kubectl sexton pause")
	s.AwaitPhase(cache, v1alpha1.PhaseFinished)
	s.AwaitPhase(other, v1alpha1.PhaseFinished)
	s.AwaitMetric(2, "sexton_releases_unresolved", "kind", s.memcached.Name)

	leaks := term.ask("leaks", "-n", s.namespace)
	leaks.expect(report.Identifier, ".status.instanceID", "db-7100")
	leaks.expect(report.Released, memcachedFinalizer, "by Sexton", "release-after-gone")
	leaks.expectListed(report.Leftover, kept)
	term.expectNarrow("leaks", "-n", s.namespace)

	// Nothing but its keep mark spared this one, and the owner that comes back must not claim it.
	kept = s.Update(kept, harness.Annotation(v1alpha1.KeepKey, ""))
	operator := s.Operator(s.operator.Namespace, s.operator.Name)
	operator.Grant("", s.memcached.Rights())
	restore := leaks.expect(report.Restorable).Command
	operator.FollowReplicas()
	term.shell(restore + " --yes --wait=false --set spec.password=hunter3")
	restored := s.expectHandedBack(t, s.namespace, "cache", "db-7100")
	if password, _, _ := unstructured.NestedString(restored.Object, "spec", "password"); password != "hunter3" {
		t.Errorf("the password is %q", password)
	}
	term.shell(term.ask("leaks", "-n", s.namespace).expect(report.Restoring).Command)
	operator.RemoveFinalizer(restored, memcachedFinalizer)
	s.AwaitRecord(cache, "is resolved", func(r *v1alpha1.Cleanup) bool { return r.Status.Resolution != nil })
	s.Survive(kept)

	s.AwaitGone(harness.Namespace(doomed))
	leaks = term.ask("leaks", "-n", doomed)
	leaks.expect(report.Identifier, "db-7101")
	term.shell(term.refusal("kubectl create namespace", "restore", s.Record(other).Name, "--yes"))
	waited := make(chan harness.Result)
	go func() { waited <- term.run("restore", s.Record(other).Name, "--yes", "-o", "json") }()
	s.Eventually("the owner is back, and deleted", func() bool {
		found := s.Find(s.memcached.New(doomed, "other"))
		return found != nil && harness.Terminating(found)
	})
	operator.RemoveFinalizer(s.expectHandedBack(t, doomed, "other", "db-7101"), memcachedFinalizer)
	term.decode(<-waited, 0).expect(report.Resolved, "operator finished")

	for _, namespace := range []string{s.namespace, doomed} {
		if left := term.ask("leaks", "-n", namespace, "--exit-code"); len(left.Findings) > 0 {
			t.Errorf("leaks is not empty:\n%s", left.text)
		}
	}
	s.AwaitMetric(0, "sexton_releases_unresolved", "kind", s.memcached.Name)
}

func TestInterruptedRestoreCanBeRunAgainAndIsNeverSilent(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAtOnce)
	term := s.terminal(t)
	s.operator.ScaleToZero()
	older := s.child("older", harness.NamesOwner(s.memcached.New(s.namespace, "created")))
	for i, name := range []string{"created", "given-its-status", "deleted", "noted"} {
		record := s.earlierRecord(t, name)
		command := "kubectl sexton restore " + record.Name
		term.expectError([]string{
			"restore", record.Name, "--yes", "--server", s.failingAfter(t, i+1),
		}, "ALIVE", command)
		owner := s.Get(s.memcached.New(s.namespace, name))
		if name == "created" {
			expectMention(t, "the Event", s.AwaitEvent(owner, "RestoreUnfinished").Note, command)
			term.ask("status").expectListed(report.RestoreUnfinished, owner)
			term.refusal("kubectl sexton restore", "resolve", record.Name)
			s.Untouched(older)
		}
		if !harness.Terminating(owner) {
			command = term.ask("leaks", "-n", s.namespace).expect(report.RestoreUnfinished).Command
		}
		term.shell(command + " --yes --wait=false")
		s.expectHandedBack(t, s.namespace, name, "db-7100")
	}

	// Every other owner of this kind is released at once. Forcing this one again must not pass for a clean-up.
	owner := s.Get(s.memcached.New(s.namespace, "noted"))
	s.staysStuck(owner)
	term.follow(harness.FinalizerIn(s.AwaitPhase(owner, v1alpha1.PhaseHeld), memcachedFinalizer).Reason)
	s.Eventually("the first record forgets the restore, and stays unresolved", func() bool {
		for _, r := range s.Records(s.memcached) {
			if r.Name == owner.GetAnnotations()[v1alpha1.RestoredFromKey] {
				return r.Status.Restoration == nil && r.Status.Resolution == nil
			}
		}
		return false
	})
	if by := harness.FinalizerIn(s.Record(owner), memcachedFinalizer).ReleasedBy; by == "" {
		t.Error("the record does not say who asked for the release")
	}
}

func TestRecordsOfAnEarlierVersionAreListedRefusedAndResolvedWithoutShowingASecret(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAfter("2h"))
	term := s.terminal(t)
	taken, _ := s.earlierRecord(t, "taken"), s.owner("taken")
	cut := s.earlierRecord(t, "cut", func(r *v1alpha1.Cleanup) { r.Spec.ManifestShortened = true })
	uninstalled := s.earlierRecord(t, "uninstalled", func(r *v1alpha1.Cleanup) {
		r.Spec.Owner.APIVersion = "gone.example.com/v1"
	})

	leaks := term.ask("leaks", "-n", s.namespace)
	leaks.expect(report.Identifier, "postgres://db")
	if strings.Contains(leaks.text, "hunter2") || len(leaks.Findings) != 3 {
		t.Errorf("want three leaks and no password:\n%s", leaks.text)
	}
	expectMention(t, "the completion", term.run("__complete", "restore", "memcached-cut").Stdout, cut.Name)
	tenant := s.Account(s.namespace, "tenant")
	if partial := term.askWithStatus(3, "leaks", "--as", tenant.User(), "--exit-code"); len(partial.Unread) == 0 {
		t.Errorf("the answer does not say that it is partial:\n%s", partial.text)
	}
	trial := s.NamespaceIn(v1alpha1.ModeAudit, "trial")
	audited := s.Create(s.memcached.New(trial, "audited", harness.Finalizer(memcachedFinalizer)))
	s.Create(harness.ConfigMap(trial, "audited-config", harness.OwnedBy(audited)))
	s.Delete(audited)
	s.AwaitRecord(audited, "lists the dependent", func(r *v1alpha1.Cleanup) bool { return r.Status.Totals.Left == 1 })
	status := term.ask("status")
	status.expectListed(report.Waits, audited)
	for _, kind := range status.with(report.Kind) {
		if kind.Field == s.memcached.Name {
			own := answer{t: t, text: status.text, Report: report.Report{Findings: kind.Details}}
			own.expect(report.Operator, "Running")
			own.expect(report.Collected, "deleted 1 dependent")
			term.shell(own.expect(report.Waits).Command)
		}
	}
	status.expect(report.Kind, s.memcached.Name, "enforce", "2 owners")
	status.expect(report.Setting, "release-after: 2h")
	term.shell(status.next("kubectl sexton leaks"))

	term.expectError([]string{"restore", uninstalled.Name}, "Install the operator", s.memcached.Name)
	term.expectError([]string{"restore", cut.Name, "--set", "hunter2"}, "PATH=VALUE")
	term.expectError([]string{"resolve", "no-such-record"}, "kubectl sexton leaks -A")
	term.shell(term.refusal("kubectl sexton resolve", "restore", taken.Name))
	term.shell(term.refusal("kubectl sexton resolve", "restore", cut.Name))
	resolved := term.ask("resolve", "cleanup/"+uninstalled.Name, "--note", "deleted by hand")
	resolved.expect(report.Resolved, "deleted by hand")
	term.ask("leaks", "-n", s.namespace, "--exit-code")
}

func TestReaderRoleIsEnoughToListRecordsAndLeaks(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAtOnce)
	role := s.CreateFrom("config/rbac/reader.yaml")[0]
	defer s.Delete(role)
	reader := s.Account(s.namespace, "reader")
	term, as := s.terminal(t), "--as="+reader.User()
	term.shell("kubectl create clusterrolebinding " + s.Unique("reader") +
		" --clusterrole=" + role.GetName() + " --user=" + reader.User())
	s.Eventually("the reader may list records", func() bool {
		return reader.API.List(t.Context(), &v1alpha1.CleanupList{}) == nil
	})

	if none := term.ask("leaks", "-n", s.namespace, "--exit-code", as); len(none.Unread) > 0 {
		t.Errorf("an answer that is complete calls itself partial:\n%s", none.text)
	}
	cache := s.operator.SetStatus(s.finalizedOwner("cache"), map[string]any{"instanceID": "db-7100"})
	s.operator.Uninstall()
	s.Delete(cache)
	released := s.AwaitPhase(cache, v1alpha1.PhaseFinished)
	leaks := term.askWithStatus(2, "leaks", "-n", s.namespace, "--exit-code", as)
	leaks.expect(report.Identifier, "db-7100")
	leaks.expectNone(report.ManifestMissing)
	term.shell("kubectl get cleanups " + as)
	manifest := client.ObjectKey{Namespace: harness.SystemNamespace, Name: released.Spec.ManifestSecret.Name}
	if err := reader.API.Get(t.Context(), manifest, &corev1.Secret{}); !apierrors.IsForbidden(err) {
		t.Errorf("reading the manifest: got %v, want a refusal", err)
	}

	term.ask("restore", released.Name, "--yes", "--wait=false")
	restoring := term.askWithStatus(2, "leaks", "-n", s.namespace, "--exit-code", as)
	term.shell(restoring.expect(report.Restoring, "could not be read").Command)
}

func identityOf(o *harness.Object) v1alpha1.ObjectReference {
	return v1alpha1.ObjectReference{
		APIVersion: o.GetAPIVersion(),
		Kind:       o.GetKind(),
		Namespace:  o.GetNamespace(),
		Name:       o.GetName(),
		UID:        o.GetUID(),
	}
}

// recordName is the name that Sexton gives an owner's record.
func recordName(owner *harness.Object) string {
	kind := &object.Resource{Kind: owner.GetKind()}
	return record.Name(&object.Meta{Resource: kind, Name: owner.GetName(), UID: owner.GetUID()})
}

// earlierRecord stores what a release left before records had labels, or were redacted.
func (s memcachedShop) earlierRecord(t *testing.T, name string, edits ...func(*v1alpha1.Cleanup)) *v1alpha1.Cleanup {
	t.Helper()
	now, uid := metav1.Now(), uuid.NewUUID()
	owner := s.memcached.New(s.namespace, name, harness.Field("spec.password", "hunter2"),
		harness.Field("status.instanceID", "db-7100"), harness.Field("status.url", "postgres://app:hunter2@db"),
		harness.Field("status.tokenID", "for-hunter2"),
		harness.Reference(metav1.OwnerReference{
			APIVersion: "v1",
			Kind:       "ConfigMap",
			Name:       "long-gone",
			UID:        uuid.NewUUID(),
		}))
	owner.SetUID(uid)
	owner.SetResourceVersion("1")
	owner.SetDeletionTimestamp(&now)
	manifest, err := json.Marshal(owner)
	if err != nil {
		t.Fatal(err)
	}
	record := &v1alpha1.Cleanup{
		ObjectMeta: metav1.ObjectMeta{Name: recordName(owner)},
		Spec: v1alpha1.CleanupSpec{
			Owner:     identityOf(owner),
			CRD:       s.memcached.Name,
			DeletedAt: now,
			Manifest:  &runtime.RawExtension{Raw: manifest},
		},
		Status: v1alpha1.CleanupStatus{
			Mode:       v1alpha1.ModeEnforce,
			Phase:      v1alpha1.PhaseFinished,
			FinishedAt: &now,
			Totals:     v1alpha1.Totals{Released: 1},
			Finalizers: []v1alpha1.FinalizerStatus{{
				Name: memcachedFinalizer, State: v1alpha1.FinalizerReleased, OperatorState: v1alpha1.OperatorGone,
				Reason: "sexton.dev/release-after-gone is 2m", ReleasedAt: new(metav1.NewMicroTime(time.Now())),
			}},
		},
	}
	for _, edit := range edits {
		edit(record)
	}
	if err := s.API.Create(t.Context(), record); err != nil {
		t.Fatal(err)
	}
	return record
}

// expectHandedBack checks that an operator would find all that its clean-up needs.
func (s memcachedShop) expectHandedBack(t *testing.T, namespace, name, id string) *harness.Object {
	t.Helper()
	owner := s.Get(s.memcached.New(namespace, name))
	got, _, _ := unstructured.NestedString(owner.Object, "status", "instanceID")
	if got != id || !harness.Terminating(owner) || !hasOperatorFinalizer(owner) || len(owner.GetOwnerReferences()) > 0 {
		t.Fatalf("want a deleted owner with %s and its finalizer, got %v", id, owner.Object)
	}
	return owner
}

// failingAfter is a way to the API server that breaks for good with a write, whose reply is lost.
func (s memcachedShop) failingAfter(t *testing.T, writes int) (server string) {
	t.Helper()
	var made atomic.Int64
	proxy := harness.Proxy(t, s.Config, func(w http.ResponseWriter, r *http.Request, apiServer http.Handler) {
		write := r.Method != http.MethodGet && !r.URL.Query().Has("dryRun") && !strings.HasSuffix(r.URL.Path, "reviews")
		if made.Load() < int64(writes) {
			if !write || made.Add(1) < int64(writes) {
				apiServer.ServeHTTP(w, r)
				return
			}
			apiServer.ServeHTTP(httptest.NewRecorder(), r)
		}
		http.Error(w, "the connection is lost", http.StatusBadGateway)
	})
	return proxy.Host
}

// refusal runs a command that must fail, and returns the fix with which its error ends.
func (term terminal) refusal(fix string, args ...string) string {
	term.t.Helper()
	result := term.run(args...)
	at := strings.LastIndex(result.Stderr, fix)
	if result.Status != 1 || at < 0 {
		term.t.Fatalf("%q: want status 1 and the fix %q, got %d:\n%s", args, fix, result.Status, result.Stderr)
	}
	return strings.TrimSpace(result.Stderr[at:])
}

func (term terminal) expectNarrow(args ...string) {
	term.t.Helper()
	for line := range strings.Lines(term.run(args...).Stdout) {
		if utf8.RuneCountInString(line) > 121 {
			term.t.Errorf("%q prints a line wider than 120 columns:\n%s", args, line)
		}
	}
}
