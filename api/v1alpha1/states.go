package v1alpha1

// Phase sums up where a deletion stands.
type Phase string

const (
	// PhaseWaiting means that a finalizer remains, and a deadline is running.
	PhaseWaiting Phase = "Waiting"
	// PhaseHeld means that a finalizer remains which Sexton will not release.
	PhaseHeld Phase = "Held"
	// PhaseBlocked means that a write to the owner is refused.
	PhaseBlocked Phase = "Blocked"
	// PhaseCollecting means that the dependents are being deleted.
	PhaseCollecting Phase = "Collecting"
	// PhaseRetrying means that the owner has gone, and some dependents have not.
	PhaseRetrying Phase = "Retrying"
	// PhaseFinished means that Sexton has nothing more to do.
	PhaseFinished Phase = "Finished"
)

// Propagation is what the deletion asked for the dependents.
type Propagation string

const (
	// PropagationCascade is a background or foreground deletion.
	PropagationCascade Propagation = "Cascade"
	// PropagationOrphan asks that the dependents stay.
	PropagationOrphan Propagation = "Orphan"
)

// FinalizerState is where one finalizer stands.
type FinalizerState string

const (
	// FinalizerWaiting has a deadline.
	FinalizerWaiting FinalizerState = "Waiting"
	// FinalizerProtected is on a protected list.
	FinalizerProtected FinalizerState = "Protected"
	// FinalizerHeld has no deadline, because of a pause mark or a setting.
	FinalizerHeld FinalizerState = "Held"
	// FinalizerWouldRelease is past its deadline in audit mode.
	FinalizerWouldRelease FinalizerState = "WouldRelease"
	// FinalizerReleasing is stored just before the release.
	FinalizerReleasing FinalizerState = "Releasing"
	// FinalizerReleased was removed by Sexton.
	FinalizerReleased FinalizerState = "Released"
	// FinalizerRemoved was removed by somebody else, normally its operator.
	FinalizerRemoved FinalizerState = "Removed"
)

// OperatorState is how alive the operator behind a finalizer is.
type OperatorState string

const (
	// OperatorRunning has a ready pod, or has just written to the owner.
	OperatorRunning OperatorState = "Running"
	// OperatorUnknown could not be identified or looked up.
	OperatorUnknown OperatorState = "Unknown"
	// OperatorDown is installed but cannot work.
	OperatorDown OperatorState = "Down"
	// OperatorGone is uninstalled.
	OperatorGone OperatorState = "Gone"
)

// Evidence is what ties a dependent to its owner.
type Evidence string

// The kinds of evidence, strongest first.
const (
	// EvidenceReference is an owner reference with the owner's UID.
	EvidenceReference Evidence = "reference"
	// EvidenceAnnotation is the OwnerKey annotation.
	EvidenceAnnotation Evidence = "annotation"
	// EvidenceSDK is the annotations of operator-sdk or the Java Operator SDK.
	EvidenceSDK Evidence = "sdk"
	// EvidenceField is the field that the child kind's owned-by names.
	EvidenceField Evidence = "field"
	// EvidenceRule is a match of owner-label or dependent-names.
	EvidenceRule Evidence = "rule"
)

// Outcome is what became of a dependent.
type Outcome string

const (
	// OutcomeDeleted is gone.
	OutcomeDeleted Outcome = "Deleted"
	// OutcomeWouldDelete would have been deleted, but for audit mode.
	OutcomeWouldDelete Outcome = "WouldDelete"
	// OutcomePending is still to go; Sexton keeps trying.
	OutcomePending Outcome = "Pending"
	// OutcomeKept is meant to stay.
	OutcomeKept Outcome = "Kept"
	// OutcomeLeft is in doubt, so a person must decide.
	OutcomeLeft Outcome = "Left"
)

// Reason is why a dependent is not linked or not deleted.
type Reason string

// Why a dependent is kept.
const (
	ReasonKeepMark   Reason = "KeepMark"
	ReasonOtherOwner Reason = "OtherOwner"
	ReasonOrphaned   Reason = "Orphaned"
	ReasonDetached   Reason = "Detached"
	ReasonCopy       Reason = "Copy"
	ReasonNamesake   Reason = "Namesake"
	// ReasonVolume is data that a release keeps: a volume, a Namespace, a CRD, or a Secret beside a volume.
	ReasonVolume Reason = "Volume"
)

// Why a dependent is left in doubt.
const (
	ReasonPaused         Reason = "Paused"
	ReasonNotOptedIn     Reason = "NotOptedIn"
	ReasonIntentUnknown  Reason = "IntentUnknown"
	ReasonCreatorUnknown Reason = "CreatorUnknown"
	ReasonSeveralOwners  Reason = "SeveralOwners"
	ReasonOwnerUnknown   Reason = "OwnerUnknown"
	ReasonNotCovered     Reason = "NotCovered"
	ReasonLaterSettings  Reason = "LaterSettings"
)

// Why a dependent is pending.
const (
	ReasonFinalizer    Reason = "Finalizer"
	ReasonRecreated    Reason = "Recreated"
	ReasonMaybeShared  Reason = "MaybeShared"
	ReasonLookupFailed Reason = "LookupFailed"
	ReasonDeleteFailed Reason = "DeleteFailed"
)

// BlockedReason is why the API server refuses a write.
type BlockedReason string

const (
	// BlockedDeadWebhook is a fail-closed admission webhook that does not answer.
	BlockedDeadWebhook BlockedReason = "DeadWebhook"
	// BlockedWebhookDenied is an admission webhook or policy that says no.
	BlockedWebhookDenied BlockedReason = "WebhookDenied"
	// BlockedConversionFailed is a conversion webhook that does not answer.
	BlockedConversionFailed BlockedReason = "ConversionFailed"
	// BlockedValidationFailed is a rule in the CRD's schema.
	BlockedValidationFailed BlockedReason = "ValidationFailed"
	// BlockedWriteUndone is a mutating webhook that puts back what a write takes off.
	BlockedWriteUndone BlockedReason = "WriteUndone"
	// BlockedForbidden is a right that Sexton lacks.
	BlockedForbidden BlockedReason = "Forbidden"
	// BlockedConfined is the admission policy that confines Sexton's own account.
	BlockedConfined BlockedReason = "Confined"
	// BlockedNamespaceGone is a namespace that was forced away with objects still in it.
	BlockedNamespaceGone BlockedReason = "NamespaceGone"
	// BlockedUnreadable is an API that does not answer, so that nothing shows which data a release would delete.
	BlockedUnreadable BlockedReason = "Unreadable"
	// BlockedManifestNotStored is a Secret for the owner's manifest that cannot be written.
	BlockedManifestNotStored BlockedReason = "ManifestNotStored"
)
