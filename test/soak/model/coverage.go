package model

// Case is a situation that puts one of Sexton's guards or duties to the test.
type Case string

// The cases, each worded to follow a number.
const (
	ClaimCollected            Case = "claims collected with consent"
	ClaimDetached             Case = "claims detached before a release"
	ClaimNotNamed             Case = "claims spared for want of extra-dependents"
	SecretCollected           Case = "Secrets collected"
	ClusterScopedCollected    Case = "cluster-scoped objects collected"
	KeptByKeepIf              Case = "objects spared by keep-if"
	LinkOutdated              Case = "links withdrawn by narrower settings"
	LeftBeforeWidening        Case = "objects that a finished deletion left, under wider settings"
	LeftBeforeEnforcing       Case = "objects that a deletion in audit mode left, under enforcement"
	SecretHeld                Case = "needed Secrets held"
	CleanUpWithHeldSecret     Case = "clean-ups that read a held Secret"
	NamespaceDeleted          Case = "namespaces deleted"
	NamespaceHeld             Case = "namespaces held"
	CleanUpInDeletedNamespace Case = "clean-ups in a deleted namespace"
	DeletedWithCRD            Case = "owners deleted with their CRD"
	Restored                  Case = "owners restored from a record"
	RestoredPastDeadline      Case = "restored owners left past their deadline"
	RestoreResolved           Case = "records resolved by a restore"
)

// Cases lists them all.
var Cases = []Case{
	ClaimCollected, ClaimDetached, ClaimNotNamed, SecretCollected, ClusterScopedCollected, KeptByKeepIf, LinkOutdated,
	LeftBeforeWidening, LeftBeforeEnforcing, SecretHeld, CleanUpWithHeldSecret, NamespaceDeleted, NamespaceHeld,
	CleanUpInDeletedNamespace, DeletedWithCRD, Restored, RestoredPastDeadline, RestoreResolved,
}

// Count says of how many objects a case has been true, with an outcome that the model does not leave open.
func (w *World) Count(c Case) int { return len(w.cases[c]) }

func (w *World) note(c Case, object any) {
	if w.cases[c] == nil {
		w.cases[c] = map[any]bool{}
	}
	w.cases[c][object] = true
}

// spare notes why a dependent must stay.
func (w *World) spare(d *Dependent, c Case) {
	if d.Fate == Survives {
		d.SparedAs = c
		w.note(c, d)
	}
}

func (w *World) noteCollected(d *Dependent) {
	switch d.Resource {
	case Claim:
		w.note(ClaimCollected, d)
	case Secret:
		w.note(SecretCollected, d)
	case PriorityClass:
		w.note(ClusterScopedCollected, d)
	case ConfigMap:
	}
}
