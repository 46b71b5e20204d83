package explain

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/internal/plugin/report"
)

// An object may have any number of conditions and Events, of any length.
const (
	mostConditions = 5
	mostWarnings   = 3
	longestQuote   = 500
)

// badWhenTrue are parts of the condition types for which False is the healthy status.
var badWhenTrue = []string{
	"fail", "error", "degraded", "stalled", "blocked", "invalid", "pressure", "unavailable", "unhealthy", "notready",
	"deleting", "terminating", "disruption", "paused", "suspended", "reconciling", "resiz", "pending", "warning",
}

func failing(c metav1.Condition) bool {
	kind := strings.ToLower(c.Type)
	if slices.ContainsFunc(badWhenTrue, func(part string) bool { return strings.Contains(kind, part) }) {
		return c.Status == metav1.ConditionTrue
	}
	return c.Status == metav1.ConditionFalse || c.Status == metav1.ConditionUnknown
}

// quotes gives an object's failing conditions and latest warnings, in their writers' words.
func quotes(c *Chain) (findings []report.Finding) {
	for _, condition := range c.Conditions {
		if failing(condition) && len(findings) < mostConditions {
			findings = append(findings, fact(report.Condition, "its status says %s",
				quote(condition.Type+"="+string(condition.Status), condition.Reason, c.Manifest.Quote(condition.Message))))
		}
	}
	latestFirst := slices.SortedStableFunc(slices.Values(c.Warnings), func(a, b corev1.Event) int { return lastSeen(&b).Compare(lastSeen(&a)) })
	var said []string
	for i := range latestFirst {
		event := &latestFirst[i]
		if text := event.Reason + event.Message; len(said) < mostWarnings && !slices.Contains(said, text) {
			said = append(said, text)
			who := quote(cmp.Or(event.ReportingController, event.Source.Component, "an Event"))
			f := fact(report.Warning, "%s warned %s", who, quote(event.Reason, c.Manifest.Quote(event.Message)))
			f.Since = lastSeen(event)
			findings = append(findings, f)
		}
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
	text := strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": ")
	if len(text) > longestQuote {
		return strings.ToValidUTF8(text[:longestQuote], "") + "..."
	}
	return text
}
