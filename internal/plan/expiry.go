package plan

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
)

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
		case record.Status.FinishedAt == nil, counts(record, now):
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

// Withdraw takes out of a record what a person's command announced and did not do. announced is the status that the
// command stored last, settled is how its writes then went, and holding are the finalizers that the owner still has.
// What anybody else has announced stays, since that may be on its way.
func Withdraw(record, announced, settled v1alpha1.CleanupStatus, holding []string, by string) v1alpha1.CleanupStatus {
	record = *record.DeepCopy()
	for i := range record.Finalizers {
		entry := &record.Finalizers[i]
		if entry.State != v1alpha1.FinalizerReleasing || entry.ReleasedBy != by {
			continue
		}
		if ours := EntryOf(settled, entry.Name); slices.Contains(holding, entry.Name) {
			entry.State, entry.ReleasedBy = v1alpha1.FinalizerWaiting, ""
		} else if ours != nil {
			*entry = *ours
		}
	}
	for i := range record.Dependents {
		d := &record.Dependents[i]
		d.ReleasedFinalizers = slices.DeleteFunc(d.ReleasedFinalizers, func(name string) bool {
			return releasedFrom(announced, d.UID, name) && !releasedFrom(settled, d.UID, name)
		})
	}
	count(&record, record.Totals)
	return record
}

func releasedFrom(status v1alpha1.CleanupStatus, dependent types.UID, finalizer string) bool {
	return slices.ContainsFunc(status.Dependents, func(d v1alpha1.DependentStatus) bool {
		return d.UID == dependent && slices.Contains(d.ReleasedFinalizers, finalizer)
	})
}
