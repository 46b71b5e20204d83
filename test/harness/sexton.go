package harness

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/test/controlplane"
)

// raceOptions drops the second that a program with the race detector waits before it exits.
const raceOptions = "GORACE=atexit_sleep_ms=0"

// Sexton is the program under test, as a child process. Its exported fields
// take effect at the next start.
type Sexton struct {
	// Flags come after the harness's own, and so win.
	Flags []string
	// Env has further variables, as NAME=VALUE.
	Env []string
	// Config, unless empty, is the text of the --config file.
	Config string
	// Kube is how Sexton reaches the API server. A test may replace it with a [Proxy].
	Kube *rest.Config
	// Where it listens, on loopback. Metrics are plain HTTP.
	WebhookAddress, HealthAddress, MetricsAddress string

	t     T
	dir   string
	admin client.Client
	// usualEnv comes before Env, which tests replace.
	usualEnv []string
	// program, unless empty, is run in the place of Binary.
	program string
	scrapes scrapes
	process atomic.Pointer[controlplane.Process]
}

func newSexton(e *Env, credentials *rest.Config) *Sexton {
	e.t.Helper()
	s := &Sexton{Kube: credentials, t: e.t, dir: e.dir, admin: e.API}
	for _, address := range []*string{&s.WebhookAddress, &s.HealthAddress, &s.MetricsAddress} {
		var err error
		*address, err = controlplane.FreeAddress()
		must(e.t, err, "choosing Sexton's ports")
	}
	e.t.Cleanup(s.finish)
	return s
}

// detectRaces has Sexton run from the program that SEXTON_RACE names, if it names one. That
// takes six times the processor time, so the suite does it only where many tests share a Sexton.
func (s *Sexton) detectRaces() { s.program = os.Getenv("SEXTON_RACE") }

// Start runs Sexton, with these flags after Flags, and waits until it is ready.
func (s *Sexton) Start(flags ...string) {
	s.t.Helper()
	s.Launch(flags...)
	must(s.t, s.process.Load().Await(s.t.Context(), s.Ready), "starting Sexton")
	must(s.t, s.setWebhookTimeout(chartTimeout(s.t)), "setting the webhooks' timeout")
}

// Launch is Start without the wait.
func (s *Sexton) Launch(flags ...string) {
	s.t.Helper()
	if s.Running() {
		s.t.Fatalf("Sexton is already running")
	}
	kubeconfig := filepath.Join(s.dir, "sexton.kubeconfig")
	must(s.t, controlplane.WriteKubeconfig(kubeconfig, s.Kube), "starting Sexton")
	args := []string{
		"--kubeconfig=" + kubeconfig,
		"--namespace=" + SystemNamespace,
		"--webhook-url=https://" + s.WebhookAddress,
		"--webhook-bind-address=" + s.WebhookAddress,
		"--health-probe-bind-address=" + s.HealthAddress,
		"--metrics-bind-address=" + s.MetricsAddress,
		"--metrics-secure=false",
	}
	if s.Config != "" {
		config := filepath.Join(s.dir, "sexton.yaml")
		must(s.t, os.WriteFile(config, []byte(s.Config), 0o600), "writing Sexton's configuration")
		args = append(args, "--config="+config)
	}
	process, err := controlplane.StartProcess(cmp.Or(s.program, Binary(s.t, "sexton")),
		slices.Concat(args, s.Flags, flags), slices.Concat([]string{raceOptions}, s.usualEnv, s.Env), s.LogPath())
	must(s.t, err, "starting Sexton")
	s.process.Store(process)
}

// Ready returns nil if /readyz answers 200.
func (s *Sexton) Ready(ctx context.Context) error {
	return controlplane.Answers("http://" + s.HealthAddress + "/readyz")(ctx)
}

// Running is false for a nil Sexton too.
func (s *Sexton) Running() bool {
	return s != nil && s.process.Load().Running()
}

// PID is that of the latest process.
func (s *Sexton) PID() int {
	return s.process.Load().PID()
}

// Signal does not wait for the effect.
func (s *Sexton) Signal(signal syscall.Signal) {
	s.process.Load().Signal(signal)
}

// Wait returns the exit status, once Sexton has ended.
func (s *Sexton) Wait() int {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), Patience)
	defer cancel()
	status, err := s.process.Load().Wait(ctx)
	must(s.t, err, "stopping Sexton")
	return status
}

// Stop sends SIGTERM, after which Sexton must exit with status 0.
func (s *Sexton) Stop() {
	s.t.Helper()
	s.Signal(syscall.SIGTERM)
	if status := s.Wait(); status != 0 {
		s.t.Fatalf("Sexton exited with status %d after SIGTERM", status)
	}
}

// Kill is a crash. Any goroutine may call it.
func (s *Sexton) Kill() {
	s.process.Load().Kill()
}

// Restart is Kill and then Start.
func (s *Sexton) Restart(flags ...string) {
	s.t.Helper()
	s.Kill()
	s.Start(flags...)
}

// LogPath is the file with the output of every run so far.
func (s *Sexton) LogPath() string {
	return filepath.Join(s.dir, "sexton.log")
}

// Log is the content of that file.
func (s *Sexton) Log() string {
	log, _ := os.ReadFile(s.LogPath()) // There is none before the first start.
	return string(log)
}

func (s *Sexton) finish() {
	s.Kill()
	log := s.Log()
	for _, alarm := range []string{"WARNING: DATA RACE", "panic: ", "\nfatal error: ", "Observed a panic"} {
		if at := strings.Index(log, alarm); at >= 0 {
			s.t.Errorf("Sexton's log shows a fault:\n%s", log[at:min(len(log), at+8000)])
		}
	}
	if s.t.Failed() && log != "" {
		s.t.Logf("Sexton's log:\n%s", lastLines(log))
	}
}
