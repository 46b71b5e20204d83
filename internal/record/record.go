// Package record stores, expires and restores Cleanups, the records of deletions, and the manifests that go with them.
package record

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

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

// Room says which new, open records a namespace may have. A greater value is less room.
type Room int

const (
	// RoomForAll is the usual state.
	RoomForAll Room = iota
	// RoomForWrites has none for a deletion that only waits.
	RoomForWrites
	// NoRoom has none even for a release.
	NoRoom
)

// OpenShare is how many open records a namespace may have, whatever the others have.
const OpenShare = 100

// RoomAmong is the room in a namespace that has some of the cluster's open records. most is --max-records.
// Deletions that only wait get at most half, so that they cannot keep those whose deadline has passed from a record.
func RoomAmong(inCluster, inNamespace, most int) Room {
	limit := max(most, 2*OpenShare)
	switch {
	case inNamespace >= limit:
		return NoRoom
	case inNamespace >= OpenShare && inCluster >= limit/2:
		return RoomForWrites
	}
	return RoomForAll
}

// Expired lists the records to delete: those that ended longer ago than ttl, and then, while there are more than
// most, the oldest finished ones of the namespace that has the most records. That of an unresolved release may
// be all that tells of a leak, so it never grows too old, and makes room only for its like.
func Expired(records []*v1alpha1.Cleanup, ttl time.Duration, most int, now time.Time) []*v1alpha1.Cleanup {
	var expired, plain, unresolved, staying []*v1alpha1.Cleanup
	for _, record := range records {
		switch {
		case record.Status.FinishedAt == nil, CountsTowardLimit(record, now):
			staying = append(staying, record)
		case Unresolved(record):
			unresolved = append(unresolved, record)
		case now.Sub(ended(record)) >= ttl:
			expired = append(expired, record)
		default:
			plain = append(plain, record)
		}
	}
	staying = append(staying, unresolved...)
	return slices.Concat(expired, surplus(plain, staying, most), surplus(unresolved, nil, most))
}

// surplus lists the finished records for which there is no room, the first to go first. The namespaces fill
// the room in rounds, each with one record a round: first those that stay anyway, and then its newest.
func surplus(finished, staying []*v1alpha1.Cleanup, room int) []*v1alpha1.Cleanup {
	if len(finished)+len(staying) <= room {
		return nil
	}
	slices.SortFunc(finished, func(a, b *v1alpha1.Cleanup) int { return ended(b).Compare(ended(a)) })
	all := slices.Concat(staying, finished)
	round := make(map[*v1alpha1.Cleanup]int, len(all))
	taken := map[string]int{}
	for _, record := range all {
		round[record] = taken[record.Spec.Owner.Namespace]
		taken[record.Spec.Owner.Namespace]++
	}
	slices.SortStableFunc(all, func(a, b *v1alpha1.Cleanup) int { return round[a] - round[b] })
	left := slices.DeleteFunc(all[room:], sets.New(staying...).Has)
	slices.Reverse(left)
	return left
}

// ended is when a finished record last had news.
func ended(record *v1alpha1.Cleanup) time.Time {
	if r := record.Status.Resolution; r != nil && r.At.After(record.Status.FinishedAt.Time) {
		return r.At.Time
	}
	return record.Status.FinishedAt.Time
}
