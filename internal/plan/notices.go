package plan

import (
	"fmt"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// Notice is something to tell people, as an Event and in the log.
type Notice struct {
	About *object.Meta
	object.Explanation
}

// The reasons of Sexton's Events. Collected and WouldLink are Normal, and the others Warnings.
const (
	Collected       v1alpha1.Reason = "Collected"
	WouldLink       v1alpha1.Reason = "WouldLink"
	Released        v1alpha1.Reason = "Released"
	Held            v1alpha1.Reason = "Held"
	Blocked         v1alpha1.Reason = "Blocked"
	Bypassed        v1alpha1.Reason = "Bypassed"
	LeftOver        v1alpha1.Reason = "LeftOver"
	NotLinked       v1alpha1.Reason = "NotLinked"
	WriteRefused    v1alpha1.Reason = "WriteRefused"
	BadSettings     v1alpha1.Reason = "BadSettings"
	SettingsWarning v1alpha1.Reason = "SettingsWarning"
	CannotWatch     v1alpha1.Reason = "CannotWatch"

	ReleaseScheduled  v1alpha1.Reason = "ReleaseScheduled"
	RestoreUnfinished v1alpha1.Reason = "RestoreUnfinished"
	RecordEvicted     v1alpha1.Reason = "RecordEvicted"
)

// Tell makes a notice that has no fix.
func Tell(about *object.Meta, reason v1alpha1.Reason, message string) Notice {
	return Notice{about, object.Explanation{Reason: reason, Message: message}}
}

// noticesOfPhase tells where a deletion stands, if that is worth telling.
func noticesOfPhase(s *Snapshot, status v1alpha1.CleanupStatus, onRecord bool) []Notice {
	var reason v1alpha1.Reason
	ended := status.Phase == v1alpha1.PhaseFinished || status.Phase == v1alpha1.PhaseRetrying
	news := s.Previous.Phase != status.Phase || s.Previous.Totals != status.Totals
	switch {
	case status.Mode != v1alpha1.ModeEnforce:
		return nil
	case status.Phase == v1alpha1.PhaseBlocked:
		reason = Blocked
	case status.Phase == v1alpha1.PhaseHeld && onRecord:
		reason = Held
	case ended && status.Totals.Left > 0 && onRecord:
		reason = LeftOver
	case status.Phase == v1alpha1.PhaseFinished && status.Totals.Deleted > 0 && news:
		reason = Collected
	default:
		return nil
	}
	return []Notice{Tell(s.Owner.Meta, reason, status.Message)}
}

func noticesOfWrites(s *Snapshot, status v1alpha1.CleanupStatus, results []Result) (notices []Notice) {
	for _, result := range results {
		notices = append(notices, sideEffects(result)...)
		if release, ok := result.Write.(Release); ok && result.Err == nil {
			entry := EntryOf(status, release.Finalizer)
			notices = append(notices, Notice{s.Owner.Meta, object.Explanation{
				Reason: Released,
				Message: fmt.Sprintf("Released finalizer %s from %s, because %s. Its operator is %s: %s. Whatever the finalizer should have cleaned up may remain. See:",
					release.Finalizer, release.Object, entry.Reason, entry.OperatorState, entry.Evidence),
				Fix: object.Kubectl("get", "cleanup", RecordName(s.Owner.Meta), "-o", "yaml"),
			}})
		}
	}
	return notices
}

// NoticesOf tells how writes outside a deletion went, where no record does.
func NoticesOf(results []Result) (notices []Notice) {
	for _, result := range results {
		notices = append(notices, sideEffects(result)...)
		if m, b := result.Write.Target(), result.Blocker; b != nil {
			notices = append(notices, Notice{m, object.Explanation{
				Reason: WriteRefused, Fix: b.Fix,
				Message: fmt.Sprintf("A write to %s is blocked by %s (%s): %s. To fix it:", m, b.Name, b.Reason, b.Message),
			}})
		}
	}
	return notices
}

func sideEffects(result Result) []Notice {
	m := result.Write.Target()
	if w, exempts := result.Write.(Exempt); exempts && result.Err == nil {
		return []Notice{Tell(m, Bypassed, fmt.Sprintf("Webhook %s of %s %s has no backend, so Sexton exempts its own writes from it for a moment.",
			w.Name, w.Configuration.Kind, w.Webhook.Object))}
	}
	if result.Partial {
		return []Notice{{m, object.Explanation{
			Reason: WriteRefused, Fix: m.Command("edit"),
			Message: fmt.Sprintf("Sexton may not change the labels of %s, which grants rights that it does not hold. To change them yourself:", m),
		}}}
	}
	return nil
}

// NoticeOfReport tells of evidence that did not lead to a link, on the owner if one is known.
func NoticeOfReport(m *object.Meta, report link.Report) Notice {
	notice := Notice{About: m, Explanation: report.Explanation}
	if report.Owner != nil {
		notice.About = report.Owner
	}
	if notice.Reason = NotLinked; report.Reason == "" {
		notice.Reason = WouldLink
	}
	return notice
}
