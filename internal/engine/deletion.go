package engine

import (
	"context"
	"maps"
	"unique"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
)

// Summary is how one deletion stands after its last step.
type Summary struct {
	CRD string
	plan.Progress
}

// A deletion is what the Engine remembers between steps. Losing it changes
// only the timing, because whatever a release rests on is in the record.
type deletion struct {
	// Summary is written under the Engine's lock, for other goroutines to read.
	Summary

	// outdated is true if the record must be read again. watched is its version when the cache was last asked.
	outdated bool
	watched  string
	// edited is the cached version of the owner when Sexton last wrote to it.
	edited string
	// refused is the version of the owner from which Sexton was refused to take its finalizer early.
	refused string
	// owner is as the last step found it.
	owner link.Owner
	// lookouts are set, under the Engine's lock, while the deletion rests.
	lookouts []unique.Handle[lookout]
	// said has the last step's notices. The Events' own memory is too short for a large backlog.
	said []object.Digest
}

// deletion starts afresh for an owner that has come back, as it does when etcd is restored.
func (e *Engine) deletion(owner link.Owner) *deletion {
	e.mu.Lock()
	defer e.mu.Unlock()
	d := e.deletions[owner.UID]
	if d == nil || !owner.Gone && (d.owner.Gone || !d.owner.Deleted.Equal(owner.Deleted)) {
		d = &deletion{}
		e.deletions[owner.UID] = d
	}
	d.owner, d.lookouts = owner, nil
	return d
}

// lastReleased returns an owner whose finalizers a person's command has released. That
// can take its CRD along, and a command has no watch that would see the owner go first.
func (e *Engine) lastReleased(uid types.UID) (link.Owner, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	d := e.deletions[uid]
	if d == nil || !e.Forced || d.Status.Totals.Released == 0 {
		return link.Owner{}, false
	}
	return d.owner.AsGone(e.Clock.Now()), true
}

// recall takes over the record's status if somebody else has written it: an earlier leader, or a person's command.
func (e *Engine) recall(ctx context.Context, d *deletion, owner link.Owner) error {
	if heading, found := e.world.Heading(owner.UID); found && !d.outdated {
		// Versions have no order to rely on, since restoring etcd sets them back.
		d.outdated = d.Stored == nil || heading.ResourceVersion != d.Stored.ResourceVersion && heading.ResourceVersion != d.watched
		d.watched = heading.ResourceVersion
	}
	if d.outdated = d.outdated && !e.RecordsElsewhere; !d.outdated {
		return nil
	}
	record, err := e.world.Record(ctx, owner.Meta)
	if err != nil {
		return err
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	switch d.outdated = false; {
	case record == nil:
		d.Stored = nil
	case plan.Undone(record, owner):
		d.Stored = plan.Slim(*record) // To be written over.
	// A version that this Engine wrote has nothing that it does not know, and lacks the results of the writes that followed.
	case d.Stored == nil || record.ResourceVersion != d.Stored.ResourceVersion:
		d.Stored, d.Status = plan.Slim(*record), record.Status
	}
	return nil
}

// forgetUndone lets the next deletion of a living owner start afresh, if a restore of etcd has undone an
// earlier one. The record is read before the owner, so that it cannot be of one that begins meanwhile.
func (e *Engine) forgetUndone(ctx context.Context, owner *object.Meta) error {
	e.forget(owner.UID)
	if _, found := e.world.Heading(owner.UID); !found {
		return nil
	}
	record, err := e.world.Record(ctx, owner)
	if record == nil {
		return err
	}
	live, err := e.world.Get(ctx, owner.Resource, owner.Namespace, owner.Name)
	if live == nil || live.UID != owner.UID || !plan.Undone(record, link.Owner{Meta: live}) {
		return err
	}
	logr.FromContextOrDiscard(ctx).Info("Discarding the record of a deletion whose owner is back",
		"record", record.Name, "deleted", record.Status.Totals.Deleted, "released", record.Status.Totals.Released)
	return e.actor.Expire(ctx, record)
}

func (e *Engine) remember(d *deletion, s *plan.Snapshot, progress plan.Progress, results []plan.Result, cachedVersion string) {
	for _, result := range results {
		switch result.Write.(type) {
		case plan.Record:
			d.outdated = d.outdated || result.Err != nil // The reply may have been lost, or somebody else was first.
		case plan.Release, plan.LetGo, plan.DeleteOwner:
			if result.Err == nil && result.Write.Target().UID == s.Owner.UID {
				d.edited = cachedVersion
			}
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	d.Summary = Summary{CRD: s.Policy.Name(), Progress: progress}
	d.Notices = nil
}

func (e *Engine) forget(owner types.UID) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.deletions, owner)
}

// Summary says how an owner's deletion stands.
func (e *Engine) Summary(owner types.UID) Summary {
	e.mu.Lock()
	defer e.mu.Unlock()
	if d := e.deletions[owner]; d != nil {
		return d.Summary
	}
	return Summary{}
}

// EachSummary visits every deletion, under a lock.
func (e *Engine) EachSummary(visit func(*Summary)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, d := range e.deletions {
		visit(&d.Summary)
	}
}

// Forget drops the deletions of a kind whose workers have stopped.
func (e *Engine) Forget(crd string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	maps.DeleteFunc(e.deletions, func(_ types.UID, d *deletion) bool { return d.CRD == crd })
}
