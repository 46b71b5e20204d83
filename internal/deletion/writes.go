package deletion

import (
	"slices"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/redact"
)

// Write is one change to one object. A deletion's writes are values, because their order is a promise that tests check.
type Write interface {
	Target() *object.Meta
}

// On is the object of a write, in the version that the write was decided on.
type On struct{ Object *object.Meta }

// Target returns the object.
func (on On) Target() *object.Meta { return on.Object }

// Batch has writes that do not depend on one another, so all are tried, several at once.
type Batch struct {
	Writes []Write
	// Timeout, unless it is zero, bounds this batch together with the earlier ones that have a timeout.
	Timeout time.Duration
}

// leastTimeout is what each batch gets, so that a delete that always hangs does not starve the releases.
const leastTimeout = 5 * time.Second

// StoreRecord stores the record of an owner's deletion.
type StoreRecord struct {
	On
	Cleanup *v1alpha1.Cleanup
	// Over is the record as it is stored, or nil. After another StoreRecord in the same plan, that one's counts.
	Over *v1alpha1.Cleanup
	// Identify asks for the owner's identifiers as they are now, without the fields in Redact.
	Identify bool
	Redact   []redact.Path
}

// StoreManifest stores an owner's whole manifest, in a Secret that its record owns.
type StoreManifest struct {
	On
	// Record is nil if the write before stores it.
	Record *v1alpha1.Cleanup
}

// Exempt lets Sexton's writes to a resource past a dead webhook. Its object is what the Event is about.
type Exempt struct {
	On
	bypass.DeadWebhook
}

// Delete deletes a dependent.
type Delete struct {
	On
	// ConfirmOptIn asks for a live read of the dependent's namespace first. The snapshot has read only the owner's.
	ConfirmOptIn bool
}

// Unlink takes back the link of a dependent that stays.
type Unlink struct {
	On
	Edit object.Edit
}

// Detach takes from a Stake the references and links by which a release would have it deleted.
type Detach struct {
	On
	Edit object.Edit
}

// Release removes somebody else's finalizer. A StoreRecord that announces it must come first.
type Release struct {
	On
	Finalizer string
	// RetryOnConflict is true if a newer version that differs only in its status will do.
	RetryOnConflict bool
}

// RemoveFinalizer takes Sexton's finalizer off the owner.
type RemoveFinalizer struct{ On }

// DryRun tries what Kubernetes has to do next to the owner.
type DryRun struct{ On }

// DeleteOwner deletes, in the background, an owner that Kubernetes itself is trying to delete.
type DeleteOwner struct{ On }

// SealWitness puts the owner's witness in place.
type SealWitness struct {
	On
	Seal *link.Seal
}

// DeleteWitness removes the witness.
type DeleteWitness struct{ On }

// Writes lists all of a plan's writes, in the order of Run.
func (p *Plan) Writes() []Write {
	var writes []Write
	p.Run(func(batch Batch) bool {
		writes = append(writes, batch.Writes...)
		return true
	})
	return writes
}

// changes lists the writes to the owner, its dependents and its data, and the witness's removal.
func (p *Plan) changes() []Write {
	return slices.Concat(p.toDependents, p.detachSecrets, p.detachVolumes, p.releases, p.ending)
}

// Acts reports whether the plan changes anything of a user's, and so needs a live snapshot.
// Storing a record and sealing a witness do not count.
func (p *Plan) Acts() bool { return len(p.changes()) > 0 }

// All picks the writes of one type.
func All[W Write](writes []Write) []W {
	var found []W
	for _, write := range writes {
		if w, ok := write.(W); ok {
			found = append(found, w)
		}
	}
	return found
}

// Result is how one write went. A write that the plan never came to has none.
type Result struct {
	Write Write
	bypass.Outcome
	// Stored is the record that a StoreRecord stored.
	Stored *v1alpha1.Cleanup
}
