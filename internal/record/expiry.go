package record

import (
	"slices"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
)

func CountsTowardLimit(record *v1alpha1.Cleanup, now time.Time) bool {
	return record.Status.CountsUntil != nil && now.Before(record.Status.CountsUntil.Time)
}

// Forced reports whether a record tells of a release, or of one that may have gone through unseen.
func Forced(status v1alpha1.CleanupStatus) bool {
	return status.Totals.Released > 0 ||
		slices.ContainsFunc(status.Finalizers, func(f v1alpha1.FinalizerStatus) bool { return f.State == v1alpha1.FinalizerReleasing })
}

// Unresolved reports whether a record tells of a release that nobody has dealt with.
func Unresolved(record *v1alpha1.Cleanup) bool {
	return Forced(record.Status) && record.Status.Resolution == nil
}

// Expired lists the records to delete: those that ended longer ago than ttl, and then, while
// there are more than most, the oldest finished ones. That of an unresolved release may
// be all that tells of a leak, so it never grows too old, and makes room only for its like.
func Expired(records []*v1alpha1.Cleanup, ttl time.Duration, most int, now time.Time) []*v1alpha1.Cleanup {
	var expired, plain, unresolved []*v1alpha1.Cleanup
	for _, record := range records {
		switch {
		case record.Status.FinishedAt == nil, CountsTowardLimit(record, now):
		case Unresolved(record):
			unresolved = append(unresolved, record)
		case now.Sub(ended(record)) >= ttl:
			expired = append(expired, record)
		default:
			plain = append(plain, record)
		}
	}
	return slices.Concat(expired, oldest(plain, len(records)-len(expired)-most), oldest(unresolved, len(unresolved)-most))
}

// ended is when a finished record last had news.
func ended(record *v1alpha1.Cleanup) time.Time {
	if r := record.Status.Resolution; r != nil && r.At.After(record.Status.FinishedAt.Time) {
		return r.At.Time
	}
	return record.Status.FinishedAt.Time
}

func oldest(finished []*v1alpha1.Cleanup, count int) []*v1alpha1.Cleanup {
	if count <= 0 {
		return nil
	}
	slices.SortFunc(finished, func(a, b *v1alpha1.Cleanup) int { return ended(a).Compare(ended(b)) })
	return finished[:min(count, len(finished))]
}
