package deletion

import (
	"context"
	"maps"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/record"
)

// Summary is how one deletion stands after its last step.
type Summary struct {
	CRD string
	Progress
}

// A memory is what a Runner remembers of one deletion between steps. Losing
// it changes only the timing, because whatever a release rests on is in the record.
type memory struct {
	// Summary is written under the Runner's lock, for other goroutines to read.
	Summary
	// owner is as the last step found it.
	owner link.Owner

	// outdated is true if the record must be read again.
	outdated bool
	// cachedRecordVersion is the record's version when the store was last asked.
	cachedRecordVersion string
	// edited is the cached version of the owner when Sexton last wrote to it.
	edited string
	// refused is the version of the owner from which Sexton was refused to take its finalizer early.
	refused string
	// lastEvents are those of the last step. The recorder's own memory is too short for a large backlog.
	lastEvents []object.Digest
}

// memoryOf starts afresh for an owner that has come back, as it does when etcd is restored.
func (r *Runner) memoryOf(owner link.Owner) *memory {
	r.mu.Lock()
	defer r.mu.Unlock()
	d := r.deletions[owner.UID]
	if d == nil || !owner.Gone && (d.owner.Gone || !d.owner.Deleted.Equal(owner.Deleted)) {
		d = &memory{}
		r.deletions[owner.UID] = d
	}
	d.owner = owner
	return d
}

// Owner returns an owner that the store knows, or whose finalizers a person's command has released.
// A release can take the CRD along, and a command has no watch that would see the owner go first.
func (r *Runner) Owner(uid types.UID) (link.Owner, bool) {
	if owner, found := r.Reader.Cache.Owner(uid); found {
		return owner, true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	d := r.deletions[uid]
	if d == nil || !r.Forced || d.Status.Totals.Released == 0 {
		return link.Owner{}, false
	}
	return d.owner.AsGone(r.Clock.Now()), true
}

// syncRecord takes over the record's status if somebody else has written it: an earlier leader, or a person's command.
func (r *Runner) syncRecord(ctx context.Context, d *memory, owner link.Owner) error {
	if !r.inCluster {
		d.outdated = false
		return nil
	}
	if cached, found := r.Reader.Cache.RecordSummary(owner.UID); found && !d.outdated {
		// Versions have no order to rely on, since restoring etcd sets them back.
		version := cached.ResourceVersion
		d.outdated = d.Stored == nil || version != d.Stored.ResourceVersion && version != d.cachedRecordVersion
		d.cachedRecordVersion = version
	}
	if !d.outdated {
		return nil
	}
	cleanup, err := r.records.Get(ctx, owner.Meta)
	if err != nil {
		return err
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	d.outdated = false
	switch {
	case cleanup == nil:
		d.Stored = nil
	case record.Undone(cleanup, owner):
		d.Stored = record.WithoutManifest(*cleanup) // To be written over.
	case d.Stored != nil && cleanup.ResourceVersion == d.Stored.ResourceVersion:
		// This Runner wrote that version, which lacks the results of the writes that followed.
	default:
		d.Stored = record.WithoutManifest(*cleanup)
		d.Status = cleanup.Status
	}
	return nil
}

// ForgetUndone lets the next deletion of a living owner start afresh, if a restore of etcd has undone an
// earlier one. The record is read before the owner, so that it cannot be of a deletion that begins meanwhile.
func (r *Runner) ForgetUndone(ctx context.Context, owner *object.Meta) error {
	r.Forget(owner.UID)
	if _, found := r.Reader.Cache.RecordSummary(owner.UID); !found {
		return nil
	}
	cleanup, err := r.records.Get(ctx, owner)
	if cleanup == nil {
		return err
	}
	live, err := r.Reader.Live.Get(ctx, owner.Resource, owner.Namespace, owner.Name)
	if live == nil || live.UID != owner.UID || !record.Undone(cleanup, link.Owner{Meta: live}) {
		return err
	}
	logr.FromContextOrDiscard(ctx).Info("Discarding the record of a deletion whose owner is back",
		"record", cleanup.Name, "deleted", cleanup.Status.Totals.Deleted, "released", cleanup.Status.Totals.Released)
	return r.records.Delete(ctx, cleanup)
}

func (r *Runner) remember(d *memory, s *Snapshot, progress Progress, results []Result, cachedVersion string) {
	for _, result := range results {
		switch result.Write.(type) {
		case StoreRecord:
			// The reply may have been lost, or somebody else was first.
			d.outdated = d.outdated || result.Err != nil
		case Release, RemoveFinalizer, DeleteOwner:
			if result.Err == nil && result.Write.Target().UID == s.Owner.UID {
				d.edited = cachedVersion
			}
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	d.Summary = Summary{CRD: s.Policy.Name(), Progress: progress}
	d.Events = nil
}

// Forget drops what is remembered of an owner.
func (r *Runner) Forget(owner types.UID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.deletions, owner)
}

// ForgetKind drops the deletions of a kind whose workers have stopped.
func (r *Runner) ForgetKind(crd string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.deletions, func(_ types.UID, d *memory) bool { return d.CRD == crd })
}

func (r *Runner) backlog() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.deletions)
}

// Followed lists the owners of a kind whose deletions are remembered.
func (r *Runner) Followed(crd string) []types.UID {
	r.mu.Lock()
	defer r.mu.Unlock()
	var owners []types.UID
	for uid, d := range r.deletions {
		if d.CRD == crd {
			owners = append(owners, uid)
		}
	}
	return owners
}

// Summary says how an owner's deletion stands.
func (r *Runner) Summary(owner types.UID) Summary {
	r.mu.Lock()
	defer r.mu.Unlock()
	if d := r.deletions[owner]; d != nil {
		return d.Summary
	}
	return Summary{}
}

// EachSummary visits every deletion, under a lock.
func (r *Runner) EachSummary(visit func(*Summary)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, d := range r.deletions {
		visit(&d.Summary)
	}
}
