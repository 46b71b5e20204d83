package plan

import (
	"iter"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/redact"
)

// Step is a Write, or a Sequence or a Batch of steps.
type Step interface{ isStep() }

// Sequence runs in order, and stops at the first step that fails.
type Sequence []Step

// Batch has steps that do not depend on one another, so all are tried, several at once.
type Batch struct {
	Steps []Step
	// Timeout bounds the whole batch, unless it is zero.
	Timeout time.Duration
	// Optional lets what follows go on although a step has failed.
	Optional bool
}

func (Sequence) isStep() {}
func (Batch) isStep()    {}

// Write is a step that changes one object.
type Write interface {
	Step
	Target() *object.Meta
}

// On is the object of a write, in the version that the write was decided on.
type On struct{ Object *object.Meta }

// Target returns the object.
func (on On) Target() *object.Meta { return on.Object }
func (On) isStep()                 {}

// Hold puts Sexton's finalizer on an owner.
type Hold struct{ On }

// LetGo takes Sexton's finalizer off an object.
type LetGo struct{ On }

// MarkNeeded puts sexton.dev/needed on an object.
type MarkNeeded struct{ On }

// UnmarkNeeded takes sexton.dev/needed off an object.
type UnmarkNeeded struct{ On }

// Link links a dependent, or repairs its reference.
type Link struct {
	On
	Edit object.Edit
}

// Prompt changes nothing, but has Sexton's webhook make the links that an object lacks.
type Prompt struct{ On }

// Unlink takes back what Sexton put on an object.
type Unlink struct {
	On
	Edit object.Edit
}

// Detach takes from a Stake the references and links by which a release would have it deleted.
type Detach struct {
	On
	Edit object.Edit
}

// Release removes somebody else's finalizer. A Record that announces it must come first.
type Release struct {
	On
	Finalizer string
	// Insist is true if a newer version that differs only in its content will do.
	Insist bool
}

// Delete deletes a dependent.
type Delete struct{ On }

// Poke changes the mark on a terminating Namespace, which makes Kubernetes try its deletion again.
type Poke struct {
	On
	Edit object.Edit
}

// Probe is a dry run of what Kubernetes has to do next to an owner: delete it, or take a finalizer off.
type Probe struct{ On }

// DeleteOwner deletes, in the background, an owner that Kubernetes itself is trying to delete.
type DeleteOwner struct{ On }

// SealWitness puts an owner's witness in place.
type SealWitness struct {
	On
	At types.NamespacedName
	// Witness is nil if it has yet to be made.
	Witness *object.Meta
	// Mistaken is true if a mistaken key pauses the owner.
	Mistaken bool
}

// DropWitness removes a witness.
type DropWitness struct{ On }

// Record stores the record of an owner's deletion.
type Record struct {
	On
	Cleanup *v1alpha1.Cleanup
	// Over is the record as it is stored, or nil. After another Record in the same plan, it is that one's.
	Over *v1alpha1.Cleanup
	// Identify asks for the owner's identifiers as they are now, without the fields in Redact.
	Identify bool
	Redact   []redact.Path
}

// StoreManifest stores an owner's whole manifest, in a Secret that its record owns.
type StoreManifest struct {
	On
	// Record is nil if the step before stores it.
	Record *v1alpha1.Cleanup
}

// Exempt lets Sexton's writes to a resource past a dead webhook. Its object is what the Event is about.
type Exempt struct {
	On
	DeadWebhook
}

// Writes yields the writes of a sequence, in order.
func (s Sequence) Writes() iter.Seq[Write] {
	return func(yield func(Write) bool) { walk(s, yield) }
}

func walk(steps []Step, yield func(Write) bool) bool {
	for _, step := range steps {
		var more bool
		switch step := step.(type) {
		case Sequence:
			more = walk(step, yield)
		case Batch:
			more = walk(step.Steps, yield)
		case Write:
			more = yield(step)
		}
		if !more {
			return false
		}
	}
	return true
}

// All lists the writes of one type.
func All[W Write](steps Sequence) (found []W) {
	for write := range steps.Writes() {
		if w, ok := write.(W); ok {
			found = append(found, w)
		}
	}
	return found
}

// Result is how one write went. A write that the plan never came to has none.
type Result struct {
	Write Write
	// Err is nil if it went through.
	Err error
	// Refused is true if it certainly did not happen. A lost reply leaves that open.
	Refused bool
	// Stale is true if the object has changed since it was read, and Absent if it has gone.
	Stale, Absent bool
	// Blocker is set if something will keep refusing it, and Webhooks if that is a dead webhook.
	Blocker  *v1alpha1.Blocker
	Webhooks []Webhook
	// Partial is true if an RBAC object's labels had to stay as they were.
	Partial bool
	// Stored is the record that a Record stored.
	Stored *v1alpha1.Cleanup
}

// Failed reports whether the write has yet to be made.
func (r Result) Failed() bool { return r.Err != nil && !r.Absent }
