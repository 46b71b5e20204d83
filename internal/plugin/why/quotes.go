package why

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/report"
)

// An object may have any number of conditions and Events, of any length.
const (
	mostConditions = 5
	mostWarnings   = 3
	longestQuote   = 500
)

// badWhenTrue are parts of the condition types for which False is the healthy status. goodWhenTrue are parts of
// those for which True is, unless the type is also badWhenTrue.
var (
	badWhenTrue = []string{
		"fail", "error", "degraded", "stalled", "blocked", "invalid", "pressure", "unavailable", "unhealthy",
		"notready", "deleting", "terminating", "disruption", "paused", "suspended", "reconciling", "resiz", "pending",
		"warning", "terminal", "recoverable", "outofsync",
	}
	goodWhenTrue = []string{
		"ready", "synced", "available", "healthy", "succe", "complete", "reconciled", "initialized", "scheduled",
		"established", "accepted",
	}
)

// A conditionSign is what a condition says of its object, from the worst to the best.
type conditionSign int

const (
	failing conditionSign = iota
	unclear
	healthy
)

func signOf(c metav1.Condition) conditionSign {
	inType := func(part string) bool { return strings.Contains(strings.ToLower(c.Type), part) }
	bad := slices.ContainsFunc(badWhenTrue, inType)
	switch {
	case bad && c.Status == metav1.ConditionTrue:
		return failing
	case bad && c.Status == metav1.ConditionFalse:
		return healthy
	case !bad && (c.Status == metav1.ConditionFalse || c.Status == metav1.ConditionUnknown):
		return failing
	case c.Status == metav1.ConditionTrue && slices.ContainsFunc(goodWhenTrue, inType), c.Reason+c.Message == "":
		return healthy
	}
	return unclear
}

// quoteConditions gives the conditions that may explain an object's wait in their writers' words, the failing first.
func quoteConditions(n *node) (findings []report.Finding) {
	worstFirst := slices.SortedStableFunc(slices.Values(n.conditions), func(a, b metav1.Condition) int {
		return cmp.Compare(signOf(a), signOf(b))
	})
	for _, c := range worstFirst {
		if signOf(c) != healthy && len(findings) < mostConditions {
			heading := strings.Trim(c.Type+"="+string(c.Status), "=")
			text := quote(heading, c.Reason, n.manifest.Quote(c.Message))
			findings = append(findings, report.Factf(report.Condition, "its status says %s", text))
		}
	}
	return findings
}

// quoteWarnings gives an object's latest warnings, in their writers' words.
func quoteWarnings(n *node) (findings []report.Finding) {
	latestFirst := slices.SortedStableFunc(slices.Values(n.warnings), func(a, b corev1.Event) int {
		return lastSeen(&b).Compare(lastSeen(&a))
	})
	said := map[string]bool{}
	for _, event := range latestFirst {
		text := event.Reason + event.Message
		if len(findings) == mostWarnings || said[text] {
			continue
		}
		said[text] = true
		who := quote(cmp.Or(event.ReportingController, event.Source.Component, "an Event"))
		f := report.Factf(report.Warning, "%s warned %s", who, quote(event.Reason, n.manifest.Quote(event.Message)))
		f.Since = lastSeen(&event)
		findings = append(findings, f)
	}
	return findings
}

func lastSeen(event *corev1.Event) time.Time {
	if event.Series != nil {
		return event.Series.LastObservedTime.Time
	}
	return cmp.Or(event.LastTimestamp.Time, event.EventTime.Time, event.CreationTimestamp.Time)
}

// quote joins somebody else's words, and cuts them short. Rendering makes them safe for a terminal.
func quote(parts ...string) string {
	parts = slices.DeleteFunc(parts, func(part string) bool { return part == "" })
	return object.Shorten(strings.Join(parts, ": "), longestQuote)
}

// explainRecord quotes the record of an owner that has gone.
func (in *Input) explainRecord() *report.Report {
	cleanup := in.record
	var released, finished []report.Finding
	for _, entry := range cleanup.Status.Finalizers {
		if !cli.WasForced(entry) {
			finished = append(finished, cli.NamedFinalizer(entry.Name))
			continue
		}
		state := report.Factf(report.Operator, "its operator was %s: %s", entry.OperatorState, entry.Evidence)
		state.OperatorState = entry.OperatorState
		f := cli.NamedFinalizer(entry.Name, state)
		f.Message += ", because " + entry.Reason
		released = append(released, f)
	}
	byOutcome := map[v1alpha1.Outcome][]report.Finding{}
	for _, d := range cleanup.Status.Dependents {
		reason := cmp.Or(report.Reason(d.Reason), report.Dependent)
		byOutcome[d.Outcome] = append(byOutcome[d.Outcome], report.AboutReference(d.ObjectReference, reason, d.Message))
	}
	left := slices.Concat(byOutcome[v1alpha1.OutcomeLeft], byOutcome[v1alpha1.OutcomeWouldDelete])

	summary := fmt.Sprintf("%s has gone. Its deletion began %s ago, and its record says:",
		cli.Describe(cleanup.Spec.Owner), in.Since(cleanup.Spec.DeletedAt.Time))
	r := in.NewReport(nil, summary, slices.Concat(
		report.Section(report.Released, "released", released),
		report.Section(report.Waits, "waited for", finished),
		report.Section(report.Collected, "deleted", byOutcome[v1alpha1.OutcomeDeleted]),
		report.Section(report.Unfinished, "still to go", byOutcome[v1alpha1.OutcomePending]),
		report.Section(report.Left, "left", left),
		report.Section(report.Kept, "kept", byOutcome[v1alpha1.OutcomeKept]),
	))
	r.Subject = &cleanup.Spec.Owner
	if len(released) > 0 {
		r.AddNote("Whatever the released finalizers should have cleaned up may remain.")
	}
	r.Next.Add("See the whole record", cli.ShowRecordCommand(cleanup.Name))
	return r
}
