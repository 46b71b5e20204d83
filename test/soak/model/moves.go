package model

import "fmt"

// Move is one thing that a user or an operator does. It is one of the types in this file.
type Move interface{ fmt.Stringer }

// CreateOwner is by its [Maker], after a user has created its credentials. If Finalized, it gets the
// operator's finalizer and a database.
type CreateOwner struct {
	Owner *Owner
	Marks
	// HeldAtOnce is Sexton's finalizer before the operator's write, and Held is it afterwards.
	HeldAtOnce bool
}

// CreateDependent is by a user for Annotation and Lookalike, and otherwise by the operator.
type CreateDependent struct {
	Dependent *Dependent
	// Owners has two for an object that they share.
	Owners          []*Owner
	Kept, Finalized bool
}

// CopyDependent creates an object with all the metadata of another.
type CopyDependent struct{ Original, Copy *Dependent }

// RestoreOwner creates an owner again, as it was before its deletion.
type RestoreOwner struct{ Original, Owner *Owner }

// RestoreDependent does the same for a dependent.
type RestoreDependent struct {
	Original, Dependent *Dependent
	// Stripped leaves out the stale reference, as backup tools do. If the
	// webhook is not there to drop it, Kubernetes deletes the object at once.
	Stripped bool
}

// SetKeep adds or removes a keep mark.
type SetKeep struct {
	Dependent *Dependent
	On        bool
}

// SetPause adds or removes a pause mark.
type SetPause struct {
	Owner *Owner
	On    bool
}

// SetKeeping sets the switch that keep-if reads.
type SetKeeping struct {
	Owner *Owner
	On    bool
}

// SetProtected sets the switch that protect-if reads.
type SetProtected struct {
	Owner *Owner
	On    bool
}

// SetMode labels the namespace.
type SetMode struct{ Mode Mode }

// Delete may also be a second one, which changes the policy.
type Delete struct {
	Owner  *Owner
	Policy Policy
}

// AwaitDeletion lets the next move use the name again, as early as can be.
type AwaitDeletion struct{ Owner *Owner }

// DeleteCredentials deletes those that an owner names.
type DeleteCredentials struct {
	Owner *Owner
	By    Deleter
}

// Deleter is who deletes credentials.
type Deleter string

// Sexton keeps credentials only from a User.
const (
	User          Deleter = "a user"
	InsistingUser Deleter = "a user with allow-delete"
	TheOperator   Deleter = "the operator"
)

// DeleteAfterCredentials deletes an owner's credentials and then the owner, as Helm would.
type DeleteAfterCredentials struct{ Owner *Owner }

// DeleteNamespace is by a user.
type DeleteNamespace struct{}

// RestoreFromRecord is kubectl sexton restore, which makes this owner.
type RestoreFromRecord struct{ Owner *Owner }

// Finalize is the operator deleting the database, and removing its finalizer.
type Finalize struct {
	Owner *Owner
	// Last is true if the owner must go in that very write, so that the operator never sees it without its finalizer.
	Last bool
}

// FreePart removes the operator's finalizer from a part.
type FreePart struct{ Dependent *Dependent }

// Abandon is a person removing the operator's finalizer.
type Abandon struct{ Owner *Owner }

// Unguard is a person removing the protected finalizer.
type Unguard struct{ Owner *Owner }

func (m CreateOwner) String() string {
	text := fmt.Sprintf("create %s %s (finalizer %t, protected finalizer %t, keep-if %t, protect-if %t)",
		m.Owner, m.Owner.Maker, m.Finalized, m.Guarded, m.Keeping, m.Protected)
	if c := m.Owner.Credentials; c != nil {
		text += fmt.Sprintf(", with %s in %s", c, c.Field)
	}
	return text
}

func (m CreateDependent) String() string {
	return fmt.Sprintf("create %s for %v (keep %t, finalizer %t)", m.Dependent, m.Owners, m.Kept, m.Finalized)
}

func (m SetProtected) String() string {
	return fmt.Sprintf("set protect-if on %s to %t", m.Owner, m.On)
}

func (m FreePart) String() string {
	return fmt.Sprintf("remove the operator's finalizer of %s", m.Dependent)
}

func (m CopyDependent) String() string {
	return fmt.Sprintf("copy %s to %s (in the annex %t)", m.Original, m.Copy, m.Copy.InAnnex)
}

func (m RestoreDependent) String() string {
	return fmt.Sprintf("restore %s (references stripped %t)", m.Dependent, m.Stripped)
}

func (m DeleteCredentials) String() string {
	return fmt.Sprintf("%s deletes %s", m.By, m.Owner.Credentials)
}

func (m DeleteAfterCredentials) String() string {
	return fmt.Sprintf("delete %s and then %s", m.Owner.Credentials, m.Owner)
}

func (DeleteNamespace) String() string     { return "delete the namespace" }
func (m RestoreFromRecord) String() string { return fmt.Sprintf("restore %s from its record", m.Owner) }
func (m SetKeeping) String() string        { return fmt.Sprintf("set keep-if on %s to %t", m.Owner, m.On) }
func (m Abandon) String() string {
	return fmt.Sprintf("remove the operator's finalizer of %s", m.Owner)
}
func (m RestoreOwner) String() string  { return fmt.Sprintf("restore %s", m.Owner) }
func (m SetKeep) String() string       { return fmt.Sprintf("set keep on %s to %t", m.Dependent, m.On) }
func (m SetPause) String() string      { return fmt.Sprintf("set pause on %s to %t", m.Owner, m.On) }
func (m SetMode) String() string       { return fmt.Sprintf("set the namespace to %s", m.Mode) }
func (m Delete) String() string        { return fmt.Sprintf("delete %s (%s)", m.Owner, m.Policy) }
func (m AwaitDeletion) String() string { return fmt.Sprintf("wait until %s has gone", m.Owner) }
func (m Finalize) String() string      { return fmt.Sprintf("the operator finalizes %s", m.Owner) }
func (m Unguard) String() string       { return fmt.Sprintf("remove the protected finalizer of %s", m.Owner) }
