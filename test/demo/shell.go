package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// longEnough is how long the audience waits to believe that nothing will happen.
const longEnough = 5 * time.Second

// shell runs real commands, and prints them with their output.
type shell struct {
	t harness.T
	*harness.Env
}

func (s shell) say(format string, args ...any) {
	fmt.Printf("  # "+format+"\n", args...)
}

func (s shell) kubectl(args ...string) {
	fmt.Println("  $ kubectl", shellescape.QuoteCommand(args))
	result := s.Kubectl(args...)
	printIndented(result.Stderr + result.Stdout)
}

// helm returns whether Helm succeeded.
func (s shell) helm(args ...string) bool {
	fmt.Println("  $ helm", shellescape.QuoteCommand(args))
	result := s.Helm(args...)
	printIndented(result.Stderr + result.Stdout)
	return result.Status == 0
}

// plugin runs kubectl-sexton, and returns its output.
func (s shell) plugin(args ...string) string {
	fmt.Println("  $ kubectl sexton", shellescape.QuoteCommand(args))
	result := s.Exec(harness.Binary(s.t, "kubectl-sexton"), args...)
	printIndented(result.Stderr + result.Stdout)
	s.expect(result.Status == 0, "the plugin succeeds")
	return result.Stdout
}

// pluginHead shows only the first lines, and returns them all.
func (s shell) pluginHead(lines int, args ...string) string {
	fmt.Printf("  $ kubectl sexton %s | head -%d\n", shellescape.QuoteCommand(args), lines)
	result := s.Exec(harness.Binary(s.t, "kubectl-sexton"), args...)
	s.expect(result.Status == 0, "the plugin succeeds")
	output := slices.Collect(strings.Lines(result.Stdout))
	printIndented(strings.Join(output[:min(lines, len(output))], ""))
	return result.Stdout
}

func printIndented(text string) {
	for line := range strings.Lines(text) {
		fmt.Println(strings.TrimRight("  "+line, " \n"))
	}
}

// optIn annotates a CRD with the mode and with settings, each KEY=VALUE.
func (s shell) optIn(kind *harness.Kind, settings ...string) {
	args := []string{"annotate", "--field-manager=sexton", "crd", kind.Name, v1alpha1.ModeKey + "=enforce"}
	fmt.Print("  $ kubectl ", shellescape.QuoteCommand(args))
	for _, setting := range settings {
		args = append(args, v1alpha1.Prefix+setting)
		fmt.Print(" \\\n      ", shellescape.Quote(v1alpha1.Prefix+setting))
	}
	fmt.Println()
	printIndented(s.Kubectl(args...).Stderr)
	s.AwaitKind(kind)
}

// optedInNamespace makes a namespace in which the kind's owners get Sexton's finalizer.
func (s shell) optedInNamespace(name string, kind *harness.Kind) string {
	s.PlainNamespace(name)
	s.kubectl("label", "--field-manager=sexton", "namespace", name, v1alpha1.ModeKey+"=enforce")
	s.AwaitWebhook(kind, name)
	return name
}

func (s shell) stays(object *harness.Object) {
	s.Consistently(longEnough, harness.Describe(object)+" exists", func() bool { return s.Find(object) != nil })
}

func (s shell) expect(holds bool, what string) {
	if !holds {
		s.t.Fatalf("it is not true that %s", what)
	}
}

func since(start time.Time) time.Duration {
	return time.Since(start).Round(100 * time.Millisecond)
}
