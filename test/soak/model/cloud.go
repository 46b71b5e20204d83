package model

import "fmt"

// Database is what an operator keeps in the make-believe cloud for an owner that
// has its finalizer. To delete it, the operator reads the owner's Credentials, and the
// namespace's cloud account, which only the hold on a deleted namespace protects.
type Database struct{ ID string }

// MayLeak reports whether the owner may go and leave its database behind.
func (o *Owner) MayLeak() bool { return o.Released || o.abandoned }

// canFinalize reports whether an operator is sure to succeed with a clean-up.
func (w *World) canFinalize(o *Owner) bool {
	if c := o.Credentials; c != nil && c.Life == Deleted {
		return false
	}
	namespaceIntact := w.Namespace == Living || !w.Emptied && w.protects(o)
	return o.Finalized && w.round.Operators[o.Kind.Operator] == Healthy && namespaceIntact
}

func (w *World) finalize(o *Owner) []Move {
	o.Finalized = false
	w.loseOthersFinalizer(o)
	if c := o.Credentials; c != nil && c.Life == Terminating {
		w.note(CleanUpWithHeldCredentials, o)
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

// Credentials are a user's object that an owner's spec names. They are nobody's dependent.
type Credentials struct {
	Name  string
	Field Field
	Life  Life
	// Needed is Sexton's finalizer.
	Needed bool

	// namedBy are the owners that count. One that is created after the object's deletion does not.
	namedBy []*Owner
	// givenUp were deleted by the operator or with allow-delete, and so wait for no clean-up.
	givenUp bool
}

func (c *Credentials) String() string { return string(c.Resource()) + " " + c.Name }

// Field is where a spec names credentials.
type Field string

// No search can guess Login, so it counts only where needs names it.
const (
	SecretRef    Field = "secretRef.name"
	SecretName   Field = "credentialsSecret"
	SecretInList Field = "users[*].passwordSecretRef.name"
	ConfigMapRef Field = "configMapRef.name"
	AccountName  Field = "serviceAccountName"
	Login        Field = "tenants[*].login"
)

// Fields lists them all.
var Fields = []Field{SecretRef, SecretName, SecretInList, ConfigMapRef, AccountName, Login}

// Resource is the kind of the credentials.
func (c *Credentials) Resource() Resource {
	switch c.Field {
	case ConfigMapRef:
		return ConfigMap
	case AccountName:
		return ServiceAccount
	default:
		return Secret
	}
}

func (w *World) newCredentials(o *Owner) {
	c := &Credentials{Name: fmt.Sprintf("credentials-%s-%d", o.Name, len(w.Owners)), Life: Living}
	c.Field = oneOf(w.random, Fields...)
	w.Credentials = append(w.Credentials, c)
	o.name(c)
}

// name puts credentials, if there are any, into the spec of a new owner.
func (o *Owner) name(c *Credentials) {
	o.Credentials = c
	if c != nil && c.Life == Living {
		c.namedBy = append(c.namedBy, o)
	}
}

// removeWithCredentials deletes an owner and its credentials, in either order.
func (w *World) removeWithCredentials(o *Owner) []Move {
	c := o.Credentials
	if c == nil || c.Life != Living {
		return w.remove(o, w.anyPolicy())
	}
	// The guard learns of a pending clean-up a moment late, whereas a finalizer is in place beforehand.
	if c.Resource() != ServiceAccount && w.oneIn(2) {
		return append(w.remove(o, w.anyPolicy()), w.deleteCredentials(o)...)
	}
	if c.Needed {
		w.note(CredentialsWentFirst, c)
	}
	c.beginDeletion()
	w.beginDeletion(o, Background)
	return []Move{DeleteAfterCredentials{o}}
}

// deleteCredentials is for an owner whose deletion has begun. How long they stay for a living one depends on the clock.
func (w *World) deleteCredentials(o *Owner) []Move {
	c := o.Credentials
	if c == nil || c.Life != Living {
		return nil
	}
	move := DeleteCredentials{Owner: o, By: User}
	answer := w.AnswerOnCredentials(c)
	kept := w.protects(o) && (c.Needed || answer == Refused)
	// Sexton learns who asked from the request alone, and a crash would lose that.
	operatorMay := o.Finalized && w.operates(o.Kind) && w.round.Sexton == Running
	switch {
	case kept && operatorMay && w.oneIn(4):
		move.By = TheOperator
		w.note(CredentialsDeletedByOperator, c)
	case answer != Passes || kept && w.oneIn(4):
		move.By = InsistingUser
		if kept {
			w.note(CredentialsGivenUp, c)
		}
	}
	c.givenUp = move.By != User
	c.beginDeletion()
	return []Move{move}
}

func (c *Credentials) beginDeletion() {
	c.Life = Terminating
	if !c.Needed {
		c.Life = Deleted
	}
}
