package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

func TestRecordReadsWellInKubectlAndHoldsNoSecretData(t *testing.T) {
	// Without Sexton's finalizer the owner would go at its release, and Kubernetes might delete the Secret first.
	s := openShop(harness.Shared(t), releaseAfterGone("1s"), harness.Set("inject-finalizer", "true"))
	cache := s.finalizedOwner("cache")
	secret := s.operator.Create(harness.Secret(s.namespace, "password", harness.OwnedBy(cache)))
	s.CatchUp() // The record lists only what Sexton has seen.
	s.operator.Uninstall()
	s.Delete(cache)
	record := s.AwaitPhase(cache, v1alpha1.PhaseFinished)

	header, row, _ := strings.Cut(s.Kubectl("get", "cleanups", record.Name, "-o", "wide").Stdout, "\n")
	narrow := s.Kubectl("get", "cleanups", record.Name).Stdout

	got := map[string]string{}
	for column := range strings.FieldsSeq(header) {
		got[column], _, _ = strings.Cut(row[strings.Index(header, column):], " ")
	}
	delete(got, "AGE")
	want := map[string]string{
		"NAME": record.Name, "KIND": "Memcached", "NAMESPACE": s.namespace, "OWNER": "cache", "MODE": "enforce",
		"PHASE": "Finished", "OPERATOR": "Gone", "RELEASED": "1", "DELETED": "1", "LEFT": "0", "DUE": "",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("kubectl get cleanups (-want +got):\n%s", diff)
	}
	for line := range strings.Lines(narrow) {
		if len(line) > 120 {
			t.Errorf("this line is wider than a terminal: %s", line)
		}
	}
	entry := harness.DependentIn(record, secret)
	if entry.Outcome != v1alpha1.OutcomeDeleted || entry.Evidence != v1alpha1.EvidenceReference {
		t.Errorf("the record has %+v for the Secret", entry)
	}
	whole := s.Kubectl("get", "cleanups", record.Name, "-o", "yaml").Stdout
	encoded := base64.StdEncoding.EncodeToString([]byte("swordfish"))
	if strings.Contains(whole, "swordfish") || strings.Contains(whole, encoded) {
		t.Errorf("the record holds the Secret's data:\n%s", whole)
	}
}

func TestFinishedRecordsAreCappedAndExpireButOpenOnesStay(t *testing.T) {
	s := openShop(harness.Private(t), releaseAtOnce, harness.Set("protect-finalizers", "example.com/backup"))
	s.startSexton("--max-records=3")
	open := s.finalizedOwner("open", harness.Finalizer("example.com/backup"))
	s.Delete(open)
	s.AwaitPhase(open, v1alpha1.PhaseHeld)
	var oldest, newest *harness.Object
	for i := range 5 {
		newest = s.finalizedOwner(fmt.Sprint("cache-", i))
		s.Delete(newest)
		s.AwaitPhase(newest, v1alpha1.PhaseFinished)
		if i == 0 {
			oldest = newest
		}
	}

	s.Eventually("the oldest finished record has made room", func() bool {
		return s.Record(oldest) == nil && len(s.Records(s.memcached)) <= 4
	})
	if s.Record(newest) == nil || s.Record(open) == nil {
		t.Fatal("the cap took the newest record, or an open one")
	}

	s.Eventually("an Event tells of the unresolved record that was evicted", func() bool {
		events := s.Kubectl("get", "events", "--field-selector=reason=RecordEvicted").Stdout
		return strings.Contains(events, s.namespace+"/"+oldest.GetName())
	})

	s.Kubectl("patch", "cleanup", s.Record(newest).Name, "--type=merge",
		`-p={"status":{"resolution":{"by":"a","at":"2020-01-01T00:00:00Z"}}}`)
	s.Sexton.Restart("--record-ttl=2s")
	s.Eventually("the resolved record has expired", func() bool { return s.Record(newest) == nil })
	s.Consistently(harness.Quiet, "the open and the unresolved records exist", func() bool {
		return s.Record(open) != nil && len(s.Records(s.memcached)) == 3
	})
}

func TestOpenRecordsNeverPushOutTheRecordOfARelease(t *testing.T) {
	s := openShop(harness.Private(t), releaseAtOnce, harness.Set("protect-finalizers", "example.com/backup"))
	s.startSexton("--max-records=2", "--record-ttl=1h")
	released := s.finalizedOwner("released")
	s.Delete(released)
	s.AwaitPhase(released, v1alpha1.PhaseFinished)
	for i := range 3 {
		open := s.finalizedOwner(fmt.Sprint("open-", i), harness.Finalizer("example.com/backup"))
		s.Delete(open)
		s.AwaitPhase(open, v1alpha1.PhaseHeld)
	}

	// An audit's record finishes later, so once a second one has made room, the release's was passed over.
	// Their namespace keeps one record, whatever the others have.
	trial := s.NamespaceIn(v1alpha1.ModeAudit, "trial")
	for _, name := range []string{"first", "second", "third"} {
		audited := s.Create(s.memcached.New(trial, name, harness.Finalizer(memcachedFinalizer)))
		s.Delete(audited)
		s.AwaitRecord(audited, "exists", func(*v1alpha1.Cleanup) bool { return true })
		s.RemoveFinalizer(audited, memcachedFinalizer)
		s.Eventually("the audits have one record, which is finished", func() bool {
			ofAudits := slices.DeleteFunc(s.Records(s.memcached), func(r v1alpha1.Cleanup) bool {
				return r.Spec.Owner.Namespace != trial
			})
			return len(ofAudits) == 1 && ofAudits[0].Status.Phase == v1alpha1.PhaseFinished
		})
	}

	if s.Record(released) == nil {
		t.Error("the record of the release has gone")
	}
}

func TestRecordOfAReleaseThatMayHaveHappenedDoesNotExpire(t *testing.T) {
	s := openShop(harness.Private(t))
	longAgo := new(metav1.NewTime(time.Now().Add(-365 * 24 * time.Hour)))
	closedAs := func(state v1alpha1.FinalizerState) func(*v1alpha1.Cleanup) {
		return func(r *v1alpha1.Cleanup) {
			r.Status.Finalizers[0].State = state
			r.Status.Totals.Released = 0
			r.Status.FinishedAt = longAgo
		}
	}
	s.earlierRecord(t, "announced", closedAs(v1alpha1.FinalizerReleasing))
	s.earlierRecord(t, "waiting", closedAs(v1alpha1.FinalizerWaiting))

	s.startSexton()

	s.Eventually("a record has expired", func() bool { return len(s.Records(s.memcached)) < 2 })
	s.Consistently(harness.Quiet, "the one that announces a release stays", func() bool {
		records := s.Records(s.memcached)
		return len(records) == 1 && records[0].Spec.Owner.Name == "announced"
	})
	s.AwaitMetric(1, "sexton_releases_unresolved", "kind", s.memcached.Name)
}

func TestRefusedOrInterruptedReleaseLeavesNoAnnouncement(t *testing.T) {
	// No controller runs, which would go on with the record.
	s := openShop(harness.Private(t), harness.NotOptedIn())
	term := s.terminal(t)
	refused, interrupted := s.finalizedOwner("refused"), s.finalizedOwner("interrupted")
	backend, _ := s.DenyingBackend("not today")
	s.Validating(harness.Webhook(s.memcached, backend))
	s.AwaitRefusal(refused)
	s.deleteEach([]*harness.Object{refused, interrupted})

	term.askWithStatus(1, target("release", refused, "--yes")...)

	arrived, signalled := make(chan struct{}), make(chan struct{})
	proxy := harness.Proxy(t, s.Config, func(w http.ResponseWriter, r *http.Request, apiServer http.Handler) {
		patch := r.Method == http.MethodPatch && !r.URL.Query().Has("dryRun")
		if patch && strings.HasSuffix(r.URL.Path, "/interrupted") {
			select {
			case arrived <- struct{}{}:
				<-signalled
			case <-signalled:
			}
		}
		apiServer.ServeHTTP(w, r)
	})
	release := term.start(target("release", interrupted, "--yes", "--server", proxy.Host)...)
	select {
	case <-arrived:
	case <-time.After(harness.Patience):
		t.Error("the release never came")
	}
	release.signal(os.Interrupt)
	close(signalled)
	release.wait()

	for _, owner := range []*harness.Object{refused, interrupted} {
		if state := harness.FinalizerIn(s.Record(owner), memcachedFinalizer).State; state != v1alpha1.FinalizerWaiting {
			t.Errorf("the record of %s says %s", owner.GetName(), state)
		}
	}
	term.ask("leaks", "-A", "--exit-code")
}

func TestRecordThatCannotBeDecodedIsNamedAndStopsNothing(t *testing.T) {
	s := openShop(harness.Private(t), childrenByName, labelLinksOnly)
	s.startSexton()
	cache, child := s.finalizedOwner("cache"), s.child("cache-settings")
	s.AwaitWitness(cache)
	s.Sexton.Stop()
	s.Delete(cache)
	spec := v1alpha1.CleanupSpec{Owner: identityOf(cache), CRD: s.memcached.Name, DeletedAt: metav1.Now()}
	record := s.Create(harness.Build(&v1alpha1.Cleanup{Spec: spec}, "", recordName(cache)))
	// The schema's date-time allows small letters and any precision. Go's types do not.
	s.Patch(record, `{
		"spec": {"deletedAt": "2026-01-01t00:00:00z"},
		"status": {"collectingSince": "2026-01-01T00:00:00Z", "bypassed": ["history"]}
	}`)

	if why := s.terminal(t).ask(target("why", cache)...); strings.Contains(why.text, "parsing time") {
		t.Errorf("the plugin cannot read the records:\n%s", why.text)
	}
	s.startSexton()

	s.Eventually("the record is named", func() bool {
		return s.Metrics().Has("sexton_objects_unreadable_total", "resource", "cleanups.sexton.dev") &&
			strings.Contains(s.Sexton.Log(), `"object":"`+record.GetName())
	})
	other, otherChild := s.owner("other"), s.child("other-settings")
	s.Delete(other)
	s.AwaitGone(other, otherChild)

	s.operator.RemoveFinalizer(cache, memcachedFinalizer)
	s.AwaitGone(cache, child)
	s.Await(record, "is finished, and has kept what could be read", func(current *harness.Object) bool {
		phase, _, _ := unstructured.NestedString(current.Object, "status", "phase")
		bypassed, _, _ := unstructured.NestedStringSlice(current.Object, "status", "bypassed")
		return phase == string(v1alpha1.PhaseFinished) && len(bypassed) == 1
	})
}
