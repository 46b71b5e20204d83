package deletion_test

import (
	"testing"
	"time"

	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/test/fixture"
)

// An owner without Sexton's finalizer may go at any moment, and its witness then says whether it was paused.
func TestWitnessFollowsThePauseOfATerminatingOwner(t *testing.T) {
	// A foreground deletion and that of the namespace delete the witness, which its finalizer keeps.
	deleted := fixture.Deleted(start)
	for name, c := range map[string]struct {
		owner, witness []fixture.Change
		resealed       bool
	}{
		"a new pause":                         {[]fixture.Change{pausedMark}, nil, true},
		"a new pause, and a deleted witness":  {[]fixture.Change{pausedMark}, []fixture.Change{deleted}, true},
		"a pause that has ended":              {nil, []fixture.Change{pausedMark}, true},
		"its end, and a deleted witness":      {nil, []fixture.Change{pausedMark, deleted}, true},
		"a pause that the witness has copied": {[]fixture.Change{pausedMark}, []fixture.Change{pausedMark}, false},
		"no pause":                            {nil, nil, false},
	} {
		d := newDeletion(theirs).change(c.owner...).with(labelled("conf"))
		d.Witness = witness(c.witness...)
		plan := deletion.Decide(&d.Snapshot, start)
		seals := deletion.All[deletion.SealWitness](plan.Writes())
		if (len(seals) > 0) != c.resealed {
			t.Errorf("%s: got %+v", name, seals)
		}
	}
}

func TestWitnessGoesSoonAfterItsOwnerEvenIfADependentStays(t *testing.T) {
	d := newDeletion().with(labelled("conf", fixture.Deleted(start), fixture.Finalizers("backup.example.org/hold")))
	d.Owner.Gone, d.Witness = true, witness()
	if first, later := d.at(0), d.at(time.Minute); first.DropWitness || first.Wake.IsZero() || !later.DropWitness || !later.Record {
		t.Errorf("at first %+v\nlater %+v", first, later)
	}
}
