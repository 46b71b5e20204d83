package e2e

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/test/harness"
)

// A terminal is where a person runs kubectl sexton.
type terminal struct {
	t   *testing.T
	env *harness.Env
}

func (s memcachedShop) terminal(t *testing.T) terminal { return terminal{t, s.Env} }

func (term terminal) run(args ...string) harness.Result {
	term.t.Helper()
	return term.env.Exec(harness.Binary(term.t, "kubectl-sexton"), args...)
}

// target is the arguments that name an object.
func target(verb string, object *harness.Object, flags ...string) []string {
	args := []string{verb, object.GroupVersionKind().GroupKind().String() + "/" + object.GetName()}
	if object.GetNamespace() != "" {
		args = append(args, "-n", object.GetNamespace())
	}
	return append(args, flags...)
}

// ask runs a command that must succeed, and decodes its report.
func (term terminal) ask(args ...string) answer {
	term.t.Helper()
	return term.askWithStatus(0, args...)
}

// askWithStatus is ask for a command that must exit with that status.
func (term terminal) askWithStatus(status int, args ...string) answer {
	term.t.Helper()
	return term.decode(term.run(append(slices.Clone(args), "-o", "json")...), status)
}

func (term terminal) decode(result harness.Result, status int) answer {
	term.t.Helper()
	a := answer{t: term.t, text: result.Stdout}
	if err := json.Unmarshal([]byte(result.Stdout), &a.Report); err != nil || result.Status != status {
		term.t.Fatalf("want a report and status %d, got %d (%v):\n%s%s",
			status, result.Status, err, result.Stdout, result.Stderr)
	}
	return a
}

// progressLines are what a command shows once it has run for some seconds.
var progressLines = regexp.MustCompile(`(?m)^\w+: \d+ of \d+ .*\n`)

// expectError checks that a command fails with one line that has the words.
func (term terminal) expectError(args []string, words ...string) {
	term.t.Helper()
	result := term.run(args...)
	line := progressLines.ReplaceAllString(result.Stderr, "")
	if result.Status != 1 || !strings.HasPrefix(line, "error: ") || strings.Count(line, "\n") != 1 {
		term.t.Errorf("%q: want status 1 and one line, got %d:\n%s", args, result.Status, result.Stderr)
	}
	expectMention(term.t, "the error", result.Stderr, words...)
}

type answer struct {
	report.Report
	t    *testing.T
	text string
}

// within returns the findings of every level.
func within(findings []report.Finding) (all []report.Finding) {
	for _, f := range findings {
		all = append(append(all, f), within(f.Details)...)
	}
	return all
}

func (a answer) with(reason report.Reason) []report.Finding {
	return slices.DeleteFunc(within(a.Findings), func(f report.Finding) bool { return f.Reason != reason })
}

// expect returns a finding, at any level, that has the reason and the words.
func (a answer) expect(reason report.Reason, words ...string) report.Finding {
	a.t.Helper()
	for _, f := range a.with(reason) {
		if !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(f.Message, word) }) {
			return f
		}
	}
	a.t.Fatalf("no finding %s mentions %q:\n%s", reason, words, a.text)
	return report.Finding{}
}

// lists reports whether an object is in, or under, a finding with the reason.
func (a answer) lists(reason report.Reason, object *harness.Object) bool {
	return slices.ContainsFunc(within(a.with(reason)), func(f report.Finding) bool {
		return slices.ContainsFunc(f.Objects, func(o v1alpha1.ObjectReference) bool { return o.UID == object.GetUID() })
	})
}

func (a answer) expectListed(reason report.Reason, objects ...*harness.Object) {
	a.t.Helper()
	for _, object := range objects {
		if !a.lists(reason, object) {
			a.t.Fatalf("%s is not listed as %s:\n%s", harness.Describe(object), reason, a.text)
		}
	}
}

func (a answer) offers(prefix string) (string, bool) {
	for _, step := range a.Next {
		if strings.HasPrefix(step.Command, prefix) {
			return step.Command, true
		}
	}
	return "", false
}

// next returns the suggested command that begins so.
func (a answer) next(prefix string) string {
	a.t.Helper()
	command, offered := a.offers(prefix)
	if !offered {
		a.t.Fatalf("no next command begins with %q:\n%s", prefix, a.text)
	}
	return command
}

const releaseCommand = "kubectl sexton release"

// patient keeps the controller from releasing anything while a test runs, so that only the plugin can have.
var patient = []harness.KindOption{releaseAfterGone("30m"), releaseAfterDown("40m")}

// deleteNamespace returns once the deletion has reached an object in it.
func (s memcachedShop) deleteNamespace(reached *harness.Object) *harness.Object {
	namespace := s.Get(harness.Namespace(s.namespace))
	s.Delete(namespace)
	s.Await(reached, "is terminating", harness.Terminating)
	return namespace
}
