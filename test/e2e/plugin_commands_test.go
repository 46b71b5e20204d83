package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/test/harness"
)

// shell runs a suggested command exactly as it is printed, in a directory of its own. The editor changes nothing.
func (term terminal) shell(command string) {
	term.t.Helper()
	path := filepath.Dir(term.env.Plane.Kubectl()) + ":" + filepath.Dir(harness.Binary(term.t, "kubectl-sexton"))
	script := `PATH="$0"; export KUBE_EDITOR=/bin/true; cd "$1" && ` + command
	result := term.env.Exec("/bin/sh", "-c", script, path, term.t.TempDir())
	if result.Status != 0 {
		term.t.Fatalf("%s exited with %d:\n%s%s", command, result.Status, result.Stdout, result.Stderr)
	}
}

// paste is shell, and agrees to a release.
func (term terminal) paste(command string) {
	term.t.Helper()
	if strings.HasPrefix(command, releaseCommand) || command == "kubectl sexton uninstall" {
		command += " --yes"
	}
	term.shell(command)
}

// follow runs the command with which a message ends.
func (term terminal) follow(message string) {
	term.t.Helper()
	_, arguments, found := strings.Cut(message, ": kubectl ")
	if !found {
		term.t.Fatalf("this message has no command: %s", message)
	}
	term.paste("kubectl " + arguments)
}

// runCommands pastes every command of an answer: the findings' and then the next steps.
func (term terminal) runCommands(a answer) {
	term.t.Helper()
	var commands []string
	for _, f := range within(a.Findings) {
		if f.Command != "" {
			commands = append(commands, f.Command)
		}
	}
	for _, step := range a.Next {
		commands = append(commands, step.Command)
	}
	if len(commands) == 0 {
		term.t.Fatalf("no command is suggested:\n%s", a.text)
	}
	for _, command := range commands {
		term.paste(command)
	}
}

func TestCommandsOfEventsAndRecordsDoWhatTheySay(t *testing.T) {
	const guarded = "cephcluster.ceph.rook.io"
	s := openShop(harness.Shared(t), patient...)
	term, cache := s.terminal(t), s.finalizedOwner("cache")
	store := s.operator.AddFinalizer(s.owner("store"), guarded)
	s.operator.Uninstall()
	s.deleteEach([]*harness.Object{cache, store})

	term.follow(s.AwaitEvent(cache, "ReleaseScheduled").Note)
	s.AwaitRecord(cache, "shows the pause", func(r *v1alpha1.Cleanup) bool { return r.Status.Paused })

	term.follow(harness.FinalizerIn(s.AwaitPhase(store, v1alpha1.PhaseHeld), guarded).Reason)
	term.follow(s.AwaitPhase(store, v1alpha1.PhaseWaiting).Status.Message)
	s.AwaitGone(store)
	term.follow(s.AwaitEvent(store, "Released").Note)
	term.expectNarrow("leaks", "-n", s.namespace)
}

func TestCommandsLinkWhatWasOnlyReported(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName)
	term, cache := s.terminal(t), s.finalizedOwner("cache")
	users := s.Create(harness.ConfigMap(s.namespace, "cache-users"))
	detached := s.child("cache-old", harness.Annotation(v1alpha1.UnlinkedKey, "detached"))
	// Times are in whole seconds, and an object from the second of the deletion may be meant for a successor.
	s.Eventually("a second has passed", func() bool { return olderThanASecond(detached) })
	s.CatchUp() // The record lists only what Sexton has seen.
	s.Delete(cache)
	s.operator.RemoveFinalizer(cache, memcachedFinalizer)
	record := s.AwaitPhase(cache, v1alpha1.PhaseFinished)
	successor := s.owner("cache")

	for _, object := range []*harness.Object{users, detached} {
		term.follow(harness.DependentIn(record, object).Message)
	}

	s.Await(users, "is linked", linkedTo(successor))
	s.Await(detached, "has lost its mark", func(o *harness.Object) bool {
		return o.GetAnnotations()[v1alpha1.UnlinkedKey] == ""
	})
}

func TestCommandsEndAHoldAndAPodWhoseNodeIsLost(t *testing.T) {
	env := harness.Shared(t)
	c, _ := heldTeam(t, env, env.Kind("Database"), "team")
	term := terminal{t, env}
	// A new namespace may not have its default account yet, and a pod without one is refused.
	worker := env.Account(env.PlainNamespace("lost"), "worker")
	pod := env.Create(harness.Build(&corev1.Pod{Spec: corev1.PodSpec{
		ServiceAccountName: worker.Name,
		NodeName:           "imaginary",
		Containers:         []corev1.Container{{Name: "main", Image: "none"}},
	}}, worker.Namespace, "worker"))
	env.Delete(pod, client.GracePeriodSeconds(1))
	c.awaitHold()

	term.paste(term.ask(target("why", c.namespace)...).next("kubectl annotate --overwrite namespace"))
	env.AwaitGone(c.Credentials)

	why := term.ask(target("why", pod)...)
	why.expect(report.ShuttingDown, "grace period is over")
	term.runCommands(why)
	env.AwaitGone(pod)
}
