package e2e

import (
	"bytes"
	"os"
	"os/exec"
	"strings"
	"testing"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/test/harness"
)

// A background is kubectl sexton while it runs.
type background struct {
	cmd            *exec.Cmd
	stdout, stderr bytes.Buffer
}

func (term terminal) start(args ...string) *background {
	term.t.Helper()
	b := &background{cmd: exec.CommandContext(term.t.Context(), harness.Binary(term.t, "kubectl-sexton"), args...)}
	b.cmd.Env = append(os.Environ(), "KUBECONFIG="+term.env.Plane.Kubeconfig)
	b.cmd.Stdout, b.cmd.Stderr = &b.stdout, &b.stderr
	if err := b.cmd.Start(); err != nil {
		term.t.Fatal(err)
	}
	return b
}

func (b *background) signal(signal os.Signal) {
	_ = b.cmd.Process.Signal(signal) // If it has ended, its result shows that.
}

func (b *background) wait() harness.Result {
	_ = b.cmd.Wait() // The status is in the result.
	return harness.Result{Stdout: b.stdout.String(), Stderr: b.stderr.String(), Status: b.cmd.ProcessState.ExitCode()}
}

// released has an owner released at once, and returns the name of its record.
func (s memcachedShop) released(owner *harness.Object) string {
	s.Delete(owner)
	return s.AwaitPhase(owner, v1alpha1.PhaseFinished).Name
}

func (s memcachedShop) operatorReplicas() int64 {
	replicas, _, _ := unstructured.NestedInt64(s.Get(s.operator.Deployment).Object, "spec", "replicas")
	return replicas
}

func (s memcachedShop) awaitScaledToZero() {
	s.Eventually("the operator is scaled to zero", func() bool { return s.operatorReplicas() == 0 })
}

func (s memcachedShop) expectOperatorStarted(t *testing.T, replicas int64) {
	t.Helper()
	got, mark := s.operatorReplicas(), s.Get(s.operator.Deployment).GetAnnotations()[v1alpha1.StoppedKey]
	if got != replicas || mark != "" {
		t.Errorf("the operator has %d replicas and the mark %q, want %d and none", got, mark, replicas)
	}
}

type properties = map[string]apiextensionsv1.JSONSchemaProps

// withSchema gives the spec and the status these properties, and still allows any other.
func withSchema(spec, status properties) harness.KindOption {
	return harness.EditCRD(func(crd *apiextensionsv1.CustomResourceDefinition) {
		crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties = properties{
			"spec":   {Type: "object", XPreserveUnknownFields: new(true), Properties: spec},
			"status": {Type: "object", XPreserveUnknownFields: new(true), Properties: status},
		}
	})
}

func TestRestoredOwnerComesBackAsItWas(t *testing.T) {
	defaulted := apiextensionsv1.JSONSchemaProps{
		Type:    "string",
		Default: &apiextensionsv1.JSON{Raw: []byte(`"Delete"`)},
	}
	s := openShop(harness.Shared(t), releaseAtOnce, withSchema(properties{"deletionPolicy": defaulted}, nil))
	s.operator.FollowReplicas()
	cache := s.finalizedOwner("cache",
		harness.Label("team", "shop"),
		harness.Annotation("example.com/last-applied", "{}"),
		harness.Field("spec.deletionPolicy", "Retain"),
		harness.Field("spec.region", "eu-west-1"),
		harness.Field("spec.connectionSecret", map[string]any{
			"deletionPolicy": "Retain",
			"region":         "eu-west-1",
			"of":             "db-7100",
		}),
		harness.Field("spec.quota", int64(1<<53+1)),
		harness.Field("spec.note", "REDACTED"),
		harness.Field("spec.password", "hunter2"),
	)
	cache = s.operator.SetStatus(cache, map[string]any{"instanceID": "db-7100"})

	s.terminal(t).ask("restore", s.released(cache), "--yes", "--wait=false")

	expectSameContent(t, cache, s.expectHandedBack(t, s.namespace, "cache", "db-7100"))
}

func TestRestoreStopsTheOperatorAndPassesItsWebhook(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAtOnce)
	term := s.terminal(t)
	s.Update(s.operator.Deployment, harness.Field("spec.replicas", int64(2)))
	first := s.released(s.operator.SetStatus(s.finalizedOwner("first"), map[string]any{"instanceID": "db-7100"}))
	second := s.released(s.operator.SetStatus(s.finalizedOwner("second"), map[string]any{"instanceID": "db-7101"}))

	plan := term.ask("restore", first, "--dry-run")
	if len(plan.Findings) == 0 || plan.Findings[0].Reason != report.OperatorStopped {
		t.Errorf("the plan does not begin with the operator's stop:\n%s", plan.text)
	}
	restore := term.start("restore", first, "--yes", "--wait=false", "-o", "json")
	s.Eventually("the restore has begun", func() bool {
		return s.operatorReplicas() == 0 || s.Find(s.memcached.New(s.namespace, "first")) != nil
	})
	s.operator.ShutDown()
	s.Consistently(harness.Quiet, "the owner is not there while the operator's pod shuts down", func() bool {
		return s.Find(s.memcached.New(s.namespace, "first")) == nil
	})
	s.operator.StopPod()
	term.decode(restore.wait(), 0)
	s.expectHandedBack(t, s.namespace, "first", "db-7100")
	s.expectOperatorStarted(t, 2)

	// This time it is already scaled to zero, and its webhooks have nobody to call.
	s.operator.ScaleToZero()
	webhook := harness.Webhook(s.memcached, harness.ServiceBackend(s.operator.Namespace, "webhook"))
	webhook.Rules[0].Operations = []registrationv1.OperationType{registrationv1.OperationAll}
	webhook.Rules[0].Resources = []string{"*/*"}
	configurations := []*harness.Object{s.Validating(webhook), s.Mutating(webhook)}
	s.Eventually("a create is refused", func() bool {
		return s.API.Create(t.Context(), s.memcached.New(s.namespace, "probe"), client.DryRunAll) != nil
	})
	term.ask("restore", second, "--dry-run").expect(report.Bypassed, webhook.Name)
	term.ask("restore", second, "--yes", "--wait=false")
	s.expectHandedBack(t, s.namespace, "second", "db-7101")
	s.expectOperatorStarted(t, 0)
	for _, configuration := range configurations {
		text := s.Kubectl("get", configuration.GetKind(), configuration.GetName(), "-o=yaml").Stdout
		if strings.Contains(text, v1alpha1.BypassPrefix) {
			t.Errorf("an exemption is left:\n%s", text)
		}
	}
}

func TestRestoreStartsTheOperatorAgainAfterAnInterruptAKillOrAnError(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAtOnce, withSchema(nil, properties{"instanceID": {Type: "string"}}))
	term := s.terminal(t)
	record := s.released(s.operator.SetStatus(s.finalizedOwner("cache"), map[string]any{"instanceID": "db-7100"}))
	owner, restore := s.memcached.New(s.namespace, "cache"), []string{"restore", record, "--yes", "--wait=false"}

	interrupted := term.start(restore...)
	s.awaitScaledToZero()
	interrupted.signal(os.Interrupt)
	expectMention(t, "the error", interrupted.wait().Stderr, "interrupted")
	s.expectOperatorStarted(t, 1)

	term.expectError(append(restore, "--timeout=1s"), "has not stopped", s.operator.Pod.GetName())
	s.expectOperatorStarted(t, 1)
	if s.Find(owner) != nil {
		t.Fatal("the owner was created while the operator ran")
	}

	killed := term.start(restore...)
	s.awaitScaledToZero()
	killed.signal(os.Kill)
	killed.wait()
	s.operator.StopPod()

	// The owner is created, and then its status is refused. The operator must find neither it nor its finalizer.
	term.expectError(append(restore, "--set-json", ".status.instanceID=7"), "status", "--set")
	if left := s.Find(owner); left != nil && (!harness.Terminating(left) || hasOperatorFinalizer(left)) {
		t.Errorf("the owner is left for its operator: %v", left.Object)
	}
	s.expectOperatorStarted(t, 1)

	s.AwaitGone(owner)
	term.ask(restore...)
	s.expectHandedBack(t, s.namespace, "cache", "db-7100")
}

func TestRestoreFindsAnOperatorUnderANewAccountAndRefusesAPodThatItCannotStop(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAtOnce)
	term := s.terminal(t)
	record := s.released(s.finalizedOwner("cache"))
	s.operator.Uninstall()
	renamed := s.Operator(s.operator.Namespace, "renamed")
	renamed.Grant("", s.memcached.Rights())

	term.ask("restore", record, "--dry-run").expect(report.OperatorStopped, "renamed")

	s.Delete(s.Update(renamed.Deployment), client.PropagationPolicy("Orphan"))
	s.AwaitGone(renamed.Deployment)
	term.expectError([]string{"restore", record, "--yes"}, renamed.Pod.GetName(), "Stop it yourself")
}

func TestRecordStaysUnresolvedIfAPersonFreesTheRestoredOwner(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAtOnce)
	s.operator.FollowReplicas()
	original := s.operator.SetStatus(s.finalizedOwner("cache"), map[string]any{"instanceID": "db-7100"})
	s.terminal(t).ask("restore", s.released(original), "--yes", "--wait=false")
	restored := s.expectHandedBack(t, s.namespace, "cache", "db-7100")
	s.CatchUp()

	s.Kubectl("patch", "-n", s.namespace, s.memcached.Name, "cache",
		"--type=merge", "-p", `{"metadata": {"finalizers": null}}`)

	s.AwaitGone(restored)
	record := s.AwaitRecord(original, "has ended the restore", func(r *v1alpha1.Cleanup) bool {
		return r.Status.Restoration == nil || r.Status.Resolution != nil
	})
	if record.Status.Resolution != nil {
		t.Errorf("the record is resolved, although no clean-up ran: %+v", record.Status.Resolution)
	}
}
