// Package record stores, expires and restores Cleanups, the records of deletions, and the manifests that go with them.
package record

import (
	"fmt"
	"slices"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// Name is the name of an owner's Cleanup.
func Name(owner *object.Meta) string {
	return fmt.Sprintf("%s%012x", owner.RecordStem(), uint64(object.DigestOf(string(owner.UID)))>>16)
}

// MaxListed is how many dependents a record lists.
const MaxListed = 500

// WithoutManifest is a record without its bulk, which no later plan needs.
func WithoutManifest(record v1alpha1.Cleanup) *v1alpha1.Cleanup {
	record.Spec.Manifest = nil
	record.Spec.Identifiers = nil
	record.ManagedFields = nil
	return &record
}

// EntryOf returns a finalizer's entry in a status, or nil.
func EntryOf(status v1alpha1.CleanupStatus, finalizer string) *v1alpha1.FinalizerStatus {
	for i := range status.Finalizers {
		if status.Finalizers[i].Name == finalizer {
			return &status.Finalizers[i]
		}
	}
	return nil
}

// Undone reports whether a record tells of an earlier deletion of an owner, which a restore of etcd took
// back. A record that began with the deletion of the owner's namespace is older too, but has nothing to tell yet.
func Undone(record *v1alpha1.Cleanup, owner link.Owner) bool {
	status := record.Status
	begun := len(status.Finalizers)+len(status.Dependents) > 0 || status.CollectingSince != nil
	return begun && !owner.Gone && (!owner.Terminating() || record.Spec.DeletedAt.Time.Before(owner.Deleted))
}

// CountsTowardLimit reports whether a record's release still counts toward its kind's release-limit.
func CountsTowardLimit(record *v1alpha1.Cleanup, now time.Time) bool {
	return record.Status.CountsUntil != nil && now.Before(record.Status.CountsUntil.Time)
}

// Forced reports whether a record tells of a release, or of one that may have gone through unseen.
func Forced(status v1alpha1.CleanupStatus) bool {
	announced := func(f v1alpha1.FinalizerStatus) bool { return f.State == v1alpha1.FinalizerReleasing }
	return status.Totals.Released > 0 || slices.ContainsFunc(status.Finalizers, announced)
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
	surplus := len(records) - len(expired) - most
	return slices.Concat(expired, oldest(plain, surplus), oldest(unresolved, len(unresolved)-most))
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
