package e2e

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

func TestRecordReadsWellInKubectlAndHoldsNoSecretData(t *testing.T) {
	s := openShop(harness.Shared(t), harness.Set("release-after-gone", "1s"))
	cache := s.finalizedOwner("cache")
	secret := s.operator.Create(harness.Secret(s.namespace, "password", harness.OwnedBy(cache)))
	s.operator.Uninstall()
	s.Delete(cache)
	record := s.AwaitPhase(cache, v1alpha1.PhaseFinished)

	header, row, _ := strings.Cut(s.Kubectl("get", "cleanups", record.Name, "-o", "wide").Stdout, "\n")
	narrow := s.Kubectl("get", "cleanups", record.Name).Stdout

	got := map[string]string{}
	for i, cell := range strings.Fields(row) {
		got[strings.Fields(header)[i]] = cell
	}
	delete(got, "AGE")
	want := map[string]string{
		"NAME": record.Name, "KIND": "Memcached", "NAMESPACE": s.namespace, "OWNER": "cache", "MODE": "enforce",
		"PHASE": "Finished", "OPERATOR": "Gone", "RELEASED": "1", "DELETED": "1", "LEFT": "0",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("kubectl get cleanups (-want +got):\n%s", diff)
	}
	for line := range strings.Lines(narrow) {
		if len(line) > 120 {
			t.Errorf("this line is wider than a terminal: %s", line)
		}
	}
	if entry := harness.DependentIn(record, secret); entry.Outcome != v1alpha1.OutcomeDeleted || entry.Evidence != v1alpha1.EvidenceReference {
		t.Errorf("the record has %+v for the Secret", entry)
	}
	whole := s.Kubectl("get", "cleanups", record.Name, "-o", "yaml").Stdout
	if strings.Contains(whole, "swordfish") || strings.Contains(whole, base64.StdEncoding.EncodeToString([]byte("swordfish"))) {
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

	s.Eventually("the oldest finished record has made room", func() bool { return s.Record(oldest) == nil && len(s.Records(s.memcached)) <= 4 })
	if s.Record(newest) == nil || s.Record(open) == nil {
		t.Fatal("the cap took the newest record, or an open one")
	}

	s.Eventually("an Event tells of the unresolved record that was evicted", func() bool {
		return strings.Contains(s.Kubectl("get", "events", "--field-selector=reason=RecordEvicted").Stdout, s.namespace+"/"+oldest.GetName())
	})

	s.Kubectl("patch", "cleanup", s.Record(newest).Name, "--type=merge", `-p={"status":{"resolution":{"by":"a","at":"2020-01-01T00:00:00Z"}}}`)
	s.Sexton.Restart("--record-ttl=2s")
	s.Eventually("the resolved record has expired", func() bool { return s.Record(newest) == nil })
	s.Consistently(harness.Quiet, "the open and the unresolved records exist", func() bool { return s.Record(open) != nil && len(s.Records(s.memcached)) == 3 })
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
	trial := s.NamespaceIn(v1alpha1.ModeAudit, "trial")
	for _, name := range []string{"first", "second"} {
		audited := s.Create(s.memcached.New(trial, name, harness.Finalizer(memcachedFinalizer)))
		s.Delete(audited)
		s.AwaitRecord(audited, "exists", func(*v1alpha1.Cleanup) bool { return true })
		s.RemoveFinalizer(audited, memcachedFinalizer)
		s.Eventually("the audit's record has made room", func() bool { return s.Record(audited) == nil })
	}

	if s.Record(released) == nil {
		t.Error("the record of the release has gone")
	}
}
