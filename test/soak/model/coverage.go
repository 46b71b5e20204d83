package model

import "slices"

// Case is a situation that puts one of Sexton's guards or duties to the test.
type Case string

// The cases, each worded to follow a number.
const (
	PVCCollected           Case = "claims collected with consent"
	PVCDetached            Case = "claims detached before a release"
	PVCNotNamed            Case = "claims spared for want of extra-dependents"
	SecretCollected        Case = "Secrets collected"
	SecretKeptWithVolume   Case = "Secrets kept with a volume"
	ClusterScopedCollected Case = "cluster-scoped objects collected"
	KeptByKeepIf           Case = "objects spared by keep-if"
	LinkOutdated           Case = "links withdrawn by narrower settings"
	LeftBeforeWidening     Case = "objects that a finished deletion left, under wider settings"
	LeftBeforeEnforcing    Case = "objects that a deletion in audit mode left, under enforcement"
	DeletedWithCRD         Case = "owners deleted with their CRD"
	Restored               Case = "owners restored from a record"
	RestoredPastDeadline   Case = "restored owners left past their deadline"
	RestoreResolved        Case = "records resolved by a restore"
	HeldOnlyWithOperators  Case = "owners that got Sexton's finalizer only with their operator's"
	MadeWay                Case = "owners that lost Sexton's finalizer to make way for an operator's"
	BareOwnerStillHeld     Case = "owners that kept Sexton's finalizer, since their operator adds its own behind it"
	FinalizerCameOffEarly  Case = "terminating owners that lost Sexton's finalizer before another's"
	FinalizerStayed        Case = "terminating owners on which Sexton's finalizer stayed for a job"
	WentWithQuickOperator  Case = "owners that went in a quick operator's write"
	SweptAfterwards        Case = "objects collected after their owner had gone"
	SweptAfterDowntime     Case = "objects collected for an owner that went while Sexton was down"
	LeftToNamesake         Case = "objects left to a namesake that came while Sexton was down"
	MarkCameTooLate        Case = "references that Kubernetes followed in spite of a mark, while Sexton was down"
	ReferenceLiftedByPause Case = "references taken back for a pause"
	SparedByPause          Case = "objects spared by a pause"
	SparedInForeground     Case = "objects that a foreground deletion had to leave to the operator"
	ProtectedPastDeadline  Case = "protected owners left past their deadline"
	PartCollected          Case = "parts collected for a malformed reference"
	PartReleased           Case = "parts released with their owner"
	PartWithoutReference   Case = "parts spared for want of a reference"
)

// The cases of the rule.
const (
	FoundCredentialsHeld         Case = "deleted credentials held with no setting"
	ListedCredentialsHeld        Case = "deleted credentials held because of needs"
	CredentialsWentFirst         Case = "credentials held that were deleted before their owner"
	CredentialsHeldForNamespace  Case = "credentials held for a live owner in a deleted namespace"
	CredentialsGivenUp           Case = "credentials that went with allow-delete"
	CredentialsDeletedByOperator Case = "credentials that went because the operator deleted them"
	CleanUpWithHeldCredentials   Case = "clean-ups that read held credentials"
	OperatorGuarded              Case = "clean-ups for which their operator's deletion was refused"
	AccountGuarded               Case = "named ServiceAccounts whose deletion was refused"
	CRDGuarded                   Case = "histories for which a CRD's deletion was refused"
	NamespaceDeleted             Case = "namespaces deleted"
	NamespaceHeld                Case = "namespaces held"
	HeldThroughPause             Case = "namespaces held for paused owners alone"
	HeldThroughTypo              Case = "namespaces held in spite of a bad setting"
	HeldWithoutOperator          Case = "namespaces held with no operator running"
	BareOwnerWaited              Case = "owners without a clean-up that waited with the rest"
	CleanUpInDeletedNamespace    Case = "clean-ups in a deleted namespace"
	GoneForOlderOwner            Case = "owners from before the opt-in, released for a remembered operator"
	GoneForSelfMadeOwner         Case = "self-made owners, released for a remembered operator"
	GoneForUsersFinalizer        Case = "owners with a user's finalizer, released for a remembered operator"
)

// Cases lists them all.
var Cases = []Case{
	PVCCollected, PVCDetached, PVCNotNamed, SecretCollected, ClusterScopedCollected, KeptByKeepIf, LinkOutdated,
	LeftBeforeWidening, LeftBeforeEnforcing, DeletedWithCRD, Restored, RestoredPastDeadline, RestoreResolved,
	HeldOnlyWithOperators, MadeWay, BareOwnerStillHeld, FinalizerCameOffEarly, FinalizerStayed, WentWithQuickOperator,
	SweptAfterwards, SweptAfterDowntime, LeftToNamesake, MarkCameTooLate, ReferenceLiftedByPause, SparedByPause,
	SparedInForeground, ProtectedPastDeadline, PartCollected, PartReleased, PartWithoutReference, SecretKeptWithVolume,

	FoundCredentialsHeld, ListedCredentialsHeld, CredentialsWentFirst, CredentialsHeldForNamespace, CredentialsGivenUp,
	CleanUpWithHeldCredentials, OperatorGuarded, AccountGuarded, CRDGuarded, NamespaceDeleted, NamespaceHeld,
	HeldThroughPause, HeldThroughTypo, HeldWithoutOperator, BareOwnerWaited, CleanUpInDeletedNamespace,
	CredentialsDeletedByOperator, GoneForOlderOwner, GoneForSelfMadeOwner, GoneForUsersFinalizer,
}

// Covering returns at least count seeds of one batch, whose histories have every case between them.
// It returns nil if none of the first thousand batches has every case.
func Covering(count int) []uint64 {
	for first := uint64(0); first < 1000*BatchSize; first += BatchSize {
		worlds := playBatch(first)
		missing := slices.Clone(Cases)
		var seeds []uint64
		for len(worlds) > 0 && (len(missing) > 0 || len(seeds) < count) {
			best := slices.MaxFunc(worlds, func(a, b *World) int { return a.countOf(missing) - b.countOf(missing) })
			seeds = append(seeds, best.Seed)
			worlds = slices.DeleteFunc(worlds, func(w *World) bool { return w == best })
			missing = slices.DeleteFunc(missing, func(c Case) bool { return best.Count(c) > 0 })
		}
		if len(missing) == 0 {
			slices.Sort(seeds)
			return seeds
		}
	}
	return nil
}

// playBatch plays the histories of a batch in the model alone.
func playBatch(first uint64) (worlds []*World) {
	rounds := Schedule(first)
	for seed := first; seed < first+BatchSize; seed++ {
		w := New(seed)
		for _, round := range rounds {
			w.Play(round)
		}
		worlds = append(worlds, w)
	}
	return worlds
}

// countOf says how many of the cases a history has had.
func (w *World) countOf(cases []Case) (count int) {
	for _, c := range cases {
		count += min(w.Count(c), 1)
	}
	return count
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
	default:
	}
}
