// Package record stores, expires and restores Cleanups, the records of deletions, and the manifests that go with them.
package record

import (
	"fmt"
	"slices"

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
	record.Spec.Manifest, record.Spec.Identifiers, record.ManagedFields = nil, nil, nil
	return &record
}

// EntryOf returns a finalizer's entry in a status, or nil.
func EntryOf(status v1alpha1.CleanupStatus, finalizer string) *v1alpha1.FinalizerStatus {
	if i := slices.IndexFunc(status.Finalizers, func(f v1alpha1.FinalizerStatus) bool { return f.Name == finalizer }); i >= 0 {
		return &status.Finalizers[i]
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
