package v1alpha1

// Prefix begins every label, annotation and finalizer of Sexton's.
const Prefix = "sexton.dev/"

// Finalizer holds an owner, or its witness, until the dependents are collected.
const Finalizer = Prefix + "cleanup"

// NeededFinalizer holds an object that an owner's clean-up reads, until the clean-up has run.
const NeededFinalizer = Prefix + "needed"

// FieldManager is the field manager of every write that Sexton makes, and of every mark that it suggests.
// Flux takes away the marks of kubectl's own field managers.
const FieldManager = "sexton"

// ModeKey opts in: a label on a Namespace, an annotation on a CRD.
const ModeKey = Prefix + "mode"

// Mode says how far Sexton may go.
// +kubebuilder:validation:Enum=enforce;audit;off
type Mode string

// The modes, from weakest to strongest.
const (
	ModeOff     Mode = "off"
	ModeAudit   Mode = "audit"
	ModeEnforce Mode = "enforce"
)

// Annotations on a CRD, which tune its kind. A configuration file takes the
// same keys without Prefix. Each key has a parser in internal/config/settings.go.
const (
	InjectFinalizerKey       = Prefix + "inject-finalizer"
	InjectOwnerReferencesKey = Prefix + "inject-owner-references"
	CollectDependentsKey     = Prefix + "collect-dependents"
	ReleaseFinalizersKey     = Prefix + "release-finalizers"
	OperatorKey              = Prefix + "operator"
	OperatorFinalizersKey    = Prefix + "operator-finalizers"
	OwnerLabelKey            = Prefix + "owner-label"
	DependentNamesKey        = Prefix + "dependent-names"
	OwnedByKey               = Prefix + "owned-by"
	ExtraDependentsKey       = Prefix + "extra-dependents"
	KeepIfKey                = Prefix + "keep-if"
	ProtectIfKey             = Prefix + "protect-if"
	GuardOperatorKey         = Prefix + "guard-operator"
	NeedsKey                 = Prefix + "needs"
	ReleaseAfterGoneKey      = Prefix + "release-after-gone"
	ReleaseAfterDownKey      = Prefix + "release-after-down"
	ReleaseAfterKey          = Prefix + "release-after"
	ReleaseLimitKey          = Prefix + "release-limit"
	ProtectFinalizersKey     = Prefix + "protect-finalizers"
	AllowFinalizersKey       = Prefix + "allow-finalizers"
	BypassDeadWebhooksKey    = Prefix + "bypass-dead-webhooks"
	CollectTimeoutKey        = Prefix + "collect-timeout"
	TeardownTimeoutKey       = Prefix + "teardown-timeout"
	OrderTeardownKey         = Prefix + "order-teardown"
	WorkersKey               = Prefix + "workers"
	RedactKey                = Prefix + "redact"
	ResyncKey                = Prefix + "resync"
)

// Annotations that people put on single objects.
const (
	// PausedKey on an owner stops collection and release. On a Namespace or a CRD it does so for each owner there,
	// and on Sexton's own CRD for all.
	PausedKey = Prefix + "paused"
	// KeepKey on a dependent spares it.
	KeepKey = Prefix + "keep"
	// AllowDeleteKey lets an object be deleted although a clean-up needs it.
	AllowDeleteKey = Prefix + "allow-delete"
	// OwnerKey on a dependent names its owner: KIND.GROUP/NAME or KIND.GROUP/NAMESPACE/NAME.
	OwnerKey = Prefix + "owner"
)

// Labels and annotations that Sexton writes.
const (
	// OwnerUIDKey is the label with the UID of a linked dependent's owner.
	// Further owners are numbered: sexton.dev/owner-uid.2 and so on.
	OwnerUIDKey = Prefix + "owner-uid"
	// LinkKey is the label that describes the link, and binds it to the object
	// that carries it. It is numbered like OwnerUIDKey.
	LinkKey = Prefix + "link"
	// DeferredLinksKey is the annotation that holds a new Job's link labels
	// until Kubernetes has given the Job its own.
	DeferredLinksKey = Prefix + "deferred-links"
	// UnlinkedKey is the annotation that stops an object from being linked by
	// name: "copy" on a copy of a dependent, "detached" on one that was orphaned.
	// An empty value lets the object be linked again.
	UnlinkedKey = Prefix + "unlinked"
	// RepairedKey is the annotation on a dependent whose reference admission
	// repaired. It lists the owners' UIDs, separated by commas.
	RepairedKey = Prefix + "repaired"
	// AddedByKey is the annotation on an owner that records which ServiceAccount
	// added each finalizer.
	AddedByKey = Prefix + "finalizers-added-by"
	// WitnessKey is the label, with the owner's UID, on the Lease that shows
	// whether an owner was deleted with --cascade=orphan.
	WitnessKey = Prefix + "witness"
	// WitnessOfKey is the annotation on a witness that names its owner, in the form of OwnerKey.
	WitnessOfKey = Prefix + "witness-of"
	// WitnessSealKey is the annotation on a witness with the witness's own UID,
	// which a copy restored from a backup cannot match.
	WitnessSealKey = Prefix + "witness-seal"
	// RestoredFromKey is the annotation on an owner that kubectl sexton restore
	// has made, with the name of the record that it was made from.
	RestoredFromKey = Prefix + "restored-from"
	// StoppedKey is the annotation on an operator's workload while kubectl sexton restore has it scaled to zero.
	StoppedKey = Prefix + "stopped"
	// RecordKindKey and RecordNamespaceKey are the labels on a Cleanup with its owner's kind and namespace.
	RecordKindKey      = Prefix + "kind"
	RecordNamespaceKey = Prefix + "namespace"
	// RememberedKey is the label, and the annotation with the content, on
	// the Lease in Sexton's namespace that holds what is known of one operator.
	RememberedKey = Prefix + "remembered-operator"
	// TeardownKey is the annotation on a terminating Namespace that says what Sexton holds, and until when.
	TeardownKey = Prefix + "teardown"
)

// BypassPrefix begins the name of the match condition with which Sexton
// exempts its own writes from a dead webhook.
const BypassPrefix = Prefix + "bypass-"
