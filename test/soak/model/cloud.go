package model

import (
	"fmt"
	"slices"
)

// Database is what an operator keeps in the make-believe cloud for an owner that
// has its finalizer. To delete it, the operator reads the namespace's cloud
// account, which only an ordered teardown protects, and the Credentials.
type Database struct {
	ID string
	// Credentials is nil if the clean-up needs none.
	Credentials *Credentials
}

// Credentials are a user's Secret that needs names. They are nobody's dependent.
type Credentials struct {
	Name string
	Life Life
	// Needed is Sexton's finalizer.
	Needed bool
}

func (c *Credentials) String() string { return "Secret " + c.Name }

func (w *World) newDatabase(name string) *Database {
	db := &Database{ID: fmt.Sprintf("%s-%d", name, len(w.Owners))}
	if w.oneIn(2) {
		db.Credentials = &Credentials{Name: "credentials-" + db.ID, Life: Living}
		w.Credentials = append(w.Credentials, db.Credentials)
	}
	return db
}

// credentials is nil if the owner's clean-up reads none.
func (o *Owner) credentials() *Credentials {
	if o.Database == nil {
		return nil
	}
	return o.Database.Credentials
}

// MayLeak reports whether the owner may go and leave its database behind.
func (o *Owner) MayLeak() bool { return o.Released || o.abandoned }

// canFinalize reports whether an operator is sure to succeed with a clean-up.
func (w *World) canFinalize(o *Owner) bool {
	if c := o.credentials(); c != nil && c.Life == Deleted {
		return false
	}
	namespaceIntact := w.Namespace == Living || !w.Emptied && w.holdsNamespace(o)
	return o.Finalized && w.round.Operators[o.Kind.Operator] == Healthy && namespaceIntact
}

func (w *World) finalize(o *Owner) []Move {
	o.Finalized = false
	w.loseOthersFinalizer(o)
	if c := o.credentials(); c != nil && c.Life == Terminating {
		w.note(CleanUpWithHeldSecret, o)
	}
	if w.Namespace != Living {
		w.note(CleanUpInDeletedNamespace, o)
	}
	if o.RestoredFrom != nil && w.Enforces(o) && w.round.Sexton == Running {
		o.RestoredFrom.Resolved = true
		w.note(RestoreResolved, o)
	}
	return append(w.freeParts(o), Finalize{o, w.goesWithLastFinalizer(o)})
}

// freeParts takes the shared finalizer off an owner's parts, which nobody would do once they have lost their owner.
func (w *World) freeParts(o *Owner) (moves []Move) {
	for _, d := range w.sharingFinalizer(o) {
		d.Finalized = false
		moves = append(moves, FreePart{d})
	}
	return moves
}

func (w *World) unguard(o *Owner) Move {
	o.Guarded = false
	w.loseOthersFinalizer(o)
	return Unguard{o}
}

// deleteCredentials is for an owner whose deletion has begun. How long they stay for a living one depends on the clock.
func (w *World) deleteCredentials(o *Owner) []Move {
	c := o.credentials()
	if c == nil || c.Life != Living {
		return nil
	}
	c.Life = Terminating
	return []Move{DeleteCredentials{c}}
}

// keepNeeded marks credentials while a clean-up has yet to read them, and holds deleted ones while it is due.
func (w *World) keepNeeded(c *Credentials) {
	needs := func(o *Owner) bool {
		due := o.Life == Terminating && o.waitsForOthers()
		return o.credentials() == c && w.Enforces(o) && (due || o.Life == Living && c.Life == Living)
	}
	c.Needed = slices.ContainsFunc(w.Owners, needs) && (c.Needed || c.Life == Living)
	if c.Needed && c.Life == Terminating {
		w.note(SecretHeld, c)
	}
}
