package harness

import (
	"bytes"
	"cmp"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"

	"sigs.k8s.io/yaml"
)

// Root is the top directory of the repository.
func Root(t T) string {
	t.Helper()
	dir, err := os.Getwd()
	must(t, err, "finding the repository")
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	t.Fatalf("the working directory is not inside the repository")
	return ""
}

var (
	buildLock sync.Mutex
	built     = map[string]bool{}
)

// Binary is the path of "sexton" or "kubectl-sexton" in the directory SEXTON_BIN.
// Without that variable it builds the program, with the race detector if the caller has it.
func Binary(t T, name string) string {
	t.Helper()
	if dir := os.Getenv("SEXTON_BIN"); dir != "" {
		return filepath.Join(dir, name)
	}
	dir, race := "test", "-race=false"
	info, ok := debug.ReadBuildInfo()
	if ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		dir, race = "race", "-race"
	}
	path := filepath.Join(Root(t), "bin", dir, name)

	buildLock.Lock()
	defer buildLock.Unlock()
	if !built[name] {
		build := exec.CommandContext(t.Context(), "go", "build", race, "-ldflags=-w", "-o", path, "./cmd/"+name)
		build.Dir = Root(t)
		if output, err := build.CombinedOutput(); err != nil {
			t.Fatalf("building %s: %v\n%s", name, err, output)
		}
		built[name] = true
	}
	return path
}

// Result is what a command printed, and its exit status.
type Result struct {
	Stdout, Stderr string
	Status         int
}

// Exec runs a program in the repository's root, with the administrator's
// kubeconfig in KUBECONFIG. A non-zero status is not a failure.
func (e *Env) Exec(path string, args ...string) Result {
	e.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(e.t.Context(), path, args...)
	cmd.Dir = Root(e.t)
	cmd.Env = append(os.Environ(), raceOptions,
		"KUBECONFIG="+e.Plane.Kubeconfig, "KUBERC=off", "KUBECACHEDIR="+filepath.Join(e.dir, e.Unique("kubectl-cache")))
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		must(e.t, err, "running "+path)
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Status: cmd.ProcessState.ExitCode()}
}

// Kubectl runs kubectl, which must succeed.
func (e *Env) Kubectl(args ...string) Result {
	e.t.Helper()
	result := e.Exec(e.Plane.Kubectl(), args...)
	if result.Status != 0 {
		e.t.Fatalf("kubectl %q exited with %d:\n%s", args, result.Status, result.Stderr)
	}
	return result
}

// Helm runs the Helm that SEXTON_TEST_HELM names, or else the one on the PATH. A non-zero status is not a failure.
func (e *Env) Helm(args ...string) Result {
	e.t.Helper()
	return e.Exec(cmp.Or(os.Getenv("SEXTON_TEST_HELM"), "helm"), args...)
}

// WriteChart makes an empty directory a Helm chart of these objects, and returns it.
func WriteChart(t T, dir string, objects ...*Object) string {
	t.Helper()
	var manifests []byte
	for _, object := range objects {
		manifest, err := yaml.Marshal(object.Object)
		must(t, err, "encoding "+Describe(object))
		manifests = slices.Concat(manifests, []byte("---\n"), manifest)
	}
	must(t, os.Mkdir(filepath.Join(dir, "templates"), 0o700), "writing a chart")
	must(t, os.WriteFile(filepath.Join(dir, "templates", "all.yaml"), manifests, 0o600), "writing a chart")
	must(t, os.WriteFile(filepath.Join(dir, "Chart.yaml"),
		[]byte("apiVersion: v2\nname: shop\nversion: 1.0.0\n"), 0o600), "writing a chart")
	return dir
}
