package model

// Case is a situation that puts one of Sexton's guards or duties to the test.
type Case string

// The cases, each worded to follow a number.
const (
	PVCCollected              Case = "claims collected with consent"
	PVCDetached               Case = "claims detached before a release"
	PVCNotNamed               Case = "claims spared for want of extra-dependents"
	SecretCollected           Case = "Secrets collected"
	SecretKeptWithVolume      Case = "Secrets kept with a volume"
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
	HeldOnlyWithOperators     Case = "owners that got Sexton's finalizer only with their operator's"
	MadeWay                   Case = "owners that lost Sexton's finalizer to make way for an operator's"
	BareOwnerStillHeld        Case = "owners that kept Sexton's finalizer, since their operator adds its own behind it"
	FinalizerCameOffEarly     Case = "terminating owners that lost Sexton's finalizer before another's"
	FinalizerStayed           Case = "terminating owners on which Sexton's finalizer stayed for a job"
	WentWithQuickOperator     Case = "owners that went in a quick operator's write"
	SweptAfterwards           Case = "objects collected after their owner had gone"
	SweptAfterDowntime        Case = "objects collected for an owner that went while Sexton was down"
	LeftToNamesake            Case = "objects left to a namesake that came while Sexton was down"
	MarkCameTooLate           Case = "references that Kubernetes followed in spite of a mark, while Sexton was down"
	ReferenceLiftedByPause    Case = "references taken back for a pause"
	SparedByPause             Case = "objects spared by a pause"
	SparedInForeground        Case = "objects that a foreground deletion had to leave to the operator"
	ProtectedPastDeadline     Case = "protected owners left past their deadline"
	PartCollected             Case = "parts collected for a malformed reference"
	PartReleased              Case = "parts released with their owner"
	PartWithoutReference      Case = "parts spared for want of a reference"
)

// Cases lists them all.
var Cases = []Case{
	PVCCollected, PVCDetached, PVCNotNamed, SecretCollected, ClusterScopedCollected, KeptByKeepIf, LinkOutdated,
	LeftBeforeWidening, LeftBeforeEnforcing, SecretHeld, CleanUpWithHeldSecret, NamespaceDeleted, NamespaceHeld,
	CleanUpInDeletedNamespace, DeletedWithCRD, Restored, RestoredPastDeadline, RestoreResolved,
	HeldOnlyWithOperators, MadeWay, BareOwnerStillHeld, FinalizerCameOffEarly, FinalizerStayed, WentWithQuickOperator,
	SweptAfterwards, SweptAfterDowntime, LeftToNamesake, MarkCameTooLate, ReferenceLiftedByPause, SparedByPause,
	SparedInForeground, ProtectedPastDeadline, PartCollected, PartReleased, PartWithoutReference, SecretKeptWithVolume,
}

// Count says of how many objects a case has been true, with an outcome that the model does not leave open.
func (w *World) Count(c Case) int { return len(w.cases[c]) }

func (w *World) note(c Case, object any) {
	if w.cases[c] == nil {
		w.cases[c] = map[any]bool{}
	}
	w.cases[c][object] = true
}

// noteKept notes why a dependent must stay.
func (w *World) noteKept(d *Dependent, c Case) {
	if d.Fate == Survives {
		d.KeptAs = c
		w.note(c, d)
	}
}

func (w *World) noteCollected(d *Dependent, o *Owner) {
	switch {
	case o.wentWhile == Stopped:
		w.note(SweptAfterDowntime, d)
	case o.Life == Deleted && !d.references(o):
		w.note(SweptAfterwards, d)
	}
	switch d.Resource {
	case PVC:
		w.note(PVCCollected, d)
	case Secret:
		w.note(SecretCollected, d)
	case PriorityClass:
		w.note(ClusterScopedCollected, d)
	case Part:
		w.note(PartCollected, d)
	case ConfigMap:
	}
}
