package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

func TestPasswordAppearsInNoRecordEventOrLog(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAtOnce, harness.Set("redact", ".spec.pin"))
	secretive := func(namespace, name string) *harness.Object {
		owner := s.Create(s.memcached.New(namespace, name, harness.Finalizer(memcachedFinalizer),
			harness.Field("spec.adminPassword", "sesame-spec"), harness.Field("spec.pin", "sesame-pin"),
			harness.Field("spec.dsn", "app:sesame-dsn@tcp(db:3306)/shop"), harness.Field("spec.passwordSecretRef.name", "db-login"),
			harness.Field("spec.env", []any{map[string]any{"name": "DB_PASSWORD", "value": "sesame-env"}}),
			harness.Annotation(corev1.LastAppliedConfigAnnotation, `{"spec":{"old":"sesame-applied"}}`)))
		return s.operator.SetStatus(owner, map[string]any{"token": "sesame-status", "url": "postgres://app:sesame-url@db/shop"})
	}
	cache, byHand := secretive(s.namespace, "cache"), secretive(s.PlainNamespace("plain"), "by-hand")

	backend, _ := s.DenyingBackend(`neither "sesame-spec" nor sesame-pin will do`)
	webhook := s.Validating(harness.Webhook(s.memcached, backend))
	s.AwaitRefusal(cache)
	s.Delete(cache)
	s.Delete(byHand)
	blocked := s.AwaitPhase(cache, v1alpha1.PhaseBlocked)
	expectMention(t, "the Event", s.AwaitEvent(cache, "Blocked").Note, `neither "REDACTED" nor REDACTED will do`)
	why := s.terminal(t).ask(target("why", cache)...).text
	s.Delete(webhook)
	record := s.AwaitPhase(cache, v1alpha1.PhaseFinished)
	file := filepath.Join(t.TempDir(), "records.yaml")
	s.terminal(t).ask(target("release", byHand, "--yes", "--record", file)...)
	filed, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}

	selector := v1alpha1.RecordNamespaceKey + "=" + s.namespace + "," + v1alpha1.RecordKindKey + "=Memcached"
	stored := s.Kubectl("get", "cleanups", "-l", selector, "-o", "yaml").Stdout
	expectMention(t, "the record", stored, record.Name, "db-login", "- .spec.env[0].value", "- .spec.pin", "postgres://app:REDACTED@db/shop")
	// Kubernetes 1.30 drops a CRD's selectable fields.
	if s.Kubectl("get", "crd", "cleanups.sexton.dev", "-o=jsonpath={..selectableFields}").Stdout != "" {
		expectMention(t, "the selection", s.Kubectl("get", "cleanups", "--field-selector=spec.owner.namespace="+s.namespace).Stdout, record.Name)
	}
	expectMention(t, "the file", string(filed), "db-login", "releasedBy")
	for place, text := range map[string]string{
		"the record": stored, "the blocked record": fmt.Sprint(blocked.Status, blocked.Status.Blocker), "the file": string(filed),
		"the Events": fmt.Sprint(s.Events(cache), s.Events(byHand)), "the log": s.Sexton.Log(), "why": why,
	} {
		if at := strings.Index(text, "sesame-"); at >= 0 {
			t.Errorf("%s: ...%.300s", place, text[max(0, at-200):])
		}
	}
}
