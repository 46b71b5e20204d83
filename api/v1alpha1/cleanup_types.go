package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// Cleanup records one deletion that was slow, forced, incomplete or audited.
// Only Sexton and its plugin write it. It has no status subresource, because a release must
// be stored whole, in one write, before it happens.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:selectablefield:JSONPath=`.spec.owner.namespace`
// +kubebuilder:printcolumn:name="Kind",type=string,JSONPath=`.spec.owner.kind`,priority=1
// +kubebuilder:printcolumn:name="Namespace",type=string,JSONPath=`.spec.owner.namespace`
// +kubebuilder:printcolumn:name="Owner",type=string,JSONPath=`.spec.owner.name`
// +kubebuilder:printcolumn:name="Mode",type=string,JSONPath=`.status.mode`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Operator",type=string,JSONPath=`.status.finalizers[0].operatorState`,priority=1
// +kubebuilder:printcolumn:name="Due",type=string,JSONPath=`.status.releaseAt`
// +kubebuilder:printcolumn:name="Released",type=integer,JSONPath=`.status.totals.released`
// +kubebuilder:printcolumn:name="Deleted",type=integer,JSONPath=`.status.totals.deleted`,priority=1
// +kubebuilder:printcolumn:name="Left",type=integer,JSONPath=`.status.totals.left`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type Cleanup struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec says what was deleted.
	Spec CleanupSpec `json:"spec"`
	// status says what Sexton saw and did.
	// +optional
	Status CleanupStatus `json:"status,omitzero"`
}

// CleanupList is a list of Cleanup records.
//
// +kubebuilder:object:root=true
type CleanupList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Cleanup `json:"items"`
}

// CleanupSpec says what was deleted.
type CleanupSpec struct {
	// owner is the object whose deletion this records.
	// +kubebuilder:validation:XValidation:rule="self.uid == oldSelf.uid",message="a record stays with its owner"
	Owner ObjectReference `json:"owner"`
	// crd is the name of the owner's CustomResourceDefinition, or empty for a built-in kind.
	CRD string `json:"crd"`
	// settings are that CRD's sexton.dev annotations, by which the work is
	// finished if the CRD goes first.
	// +optional
	Settings map[string]string `json:"settings,omitempty"`
	// deletedAt is when the owner's deletion began.
	DeletedAt metav1.Time `json:"deletedAt"`
	// ownerRead is true if Sexton has read the owner itself. Otherwise the owner went first.
	// +optional
	OwnerRead bool `json:"ownerRead,omitempty"`
	// identifiers are the few short values of the owner that may name something
	// outside the cluster, which a release may have leaked.
	// +optional
	// +listType=atomic
	Identifiers []Identifier `json:"identifiers,omitempty"`
	// manifestSecret holds the owner's whole manifest, as it was at the last release.
	// It is absent until a release is due.
	// +optional
	ManifestSecret *SecretReference `json:"manifestSecret,omitempty"`
	// manifest is the owner, in a record from a version that kept it here and not in a Secret.
	// +optional
	// +kubebuilder:pruning:PreserveUnknownFields
	Manifest *runtime.RawExtension `json:"manifest,omitempty"`
	// manifestShortened is true if that version cut the largest values to make the manifest fit.
	// +optional
	ManifestShortened bool `json:"manifestShortened,omitempty"`
	// redacted has the paths of the first 100 fields of that manifest in which REDACTED stands for a value.
	// +optional
	// +listType=atomic
	Redacted []string `json:"redacted,omitempty"`
}

// Identifier is one field of an owner.
type Identifier struct {
	// field is its path, such as .status.instanceID.
	Field string `json:"field"`
	// value is its value. A URL has lost its user and its query.
	Value string `json:"value"`
}

// The Secret of a record has this type, and under this key the manifest, as JSON compressed with gzip.
const (
	ManifestSecretType = Prefix + "manifest"
	ManifestSecretKey  = "manifest.json.gz"
)

// SecretReference names a Secret.
type SecretReference struct {
	// namespace is Sexton's own.
	Namespace string `json:"namespace"`
	// name is the Secret's name, which is also the record's.
	Name string `json:"name"`
}

// ObjectReference identifies one object, and not a later one of the same name.
type ObjectReference struct {
	// apiVersion is the object's group and version.
	APIVersion string `json:"apiVersion"`
	// kind is the object's kind.
	Kind string `json:"kind"`
	// namespace is empty for a cluster-scoped object.
	// +optional
	Namespace string `json:"namespace,omitempty"`
	// name is the object's name.
	Name string `json:"name"`
	// uid is the object's UID.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=128
	UID types.UID `json:"uid"`
}

// CleanupStatus says what Sexton saw and did.
type CleanupStatus struct {
	// mode is the mode in force. In audit, everything here is what Sexton would do.
	// +optional
	Mode Mode `json:"mode,omitempty"`
	// phase sums up where the deletion stands: Waiting, Held, Blocked,
	// Collecting, Retrying or Finished.
	// +optional
	Phase Phase `json:"phase,omitempty"`
	// message says the same for people, with the next step.
	// +optional
	Message string `json:"message,omitempty"`
	// releaseAt is when Sexton next releases a finalizer, if nothing changes. It is absent if no release is coming.
	// +optional
	ReleaseAt *metav1.Time `json:"releaseAt,omitempty"`
	// propagation is Cascade or Orphan, or empty if that cannot be known.
	// +optional
	Propagation Propagation `json:"propagation,omitempty"`
	// paused is true if the owner was paused when it was last seen.
	// +optional
	Paused bool `json:"paused,omitempty"`
	// finalizers has an entry for each finalizer of somebody else's that was seen on the owner.
	// +optional
	// +listType=map
	// +listMapKey=name
	Finalizers []FinalizerStatus `json:"finalizers,omitempty"`
	// dependents says what became of the dependents. A long list is cut short,
	// plain deletions first; totals counts them all.
	// +optional
	// +listType=atomic
	Dependents []DependentStatus `json:"dependents,omitempty"`
	// totals counts releases and dependents.
	// +optional
	Totals Totals `json:"totals"`
	// blocker is what refuses Sexton's writes.
	// +optional
	Blocker *Blocker `json:"blocker,omitempty"`
	// bypassed names the dead webhooks from which Sexton exempted its own writes.
	// +optional
	// +listType=set
	Bypassed []string `json:"bypassed,omitempty"`
	// countsUntil is how long this deletion's releases count toward its kind's
	// release-limit. The record is kept at least until then.
	// +optional
	CountsUntil *metav1.MicroTime `json:"countsUntil,omitempty"`
	// overLimit is true while a deadline has passed, and release-limit holds the release back.
	// +optional
	OverLimit bool `json:"overLimit,omitempty"`
	// collectingSince is when no operator's finalizer was left. collect-timeout runs from here.
	// +optional
	CollectingSince *metav1.MicroTime `json:"collectingSince,omitempty"`
	// finishedAt is when nothing was left to do. The record expires from here.
	// +optional
	FinishedAt *metav1.Time `json:"finishedAt,omitempty"`
	// restoration is set once the owner has been made again, for its operator to clean up.
	// +optional
	Restoration *Restoration `json:"restoration,omitempty"`
	// resolution is set once a release has been dealt with. Until then the record does not expire.
	// +optional
	Resolution *Resolution `json:"resolution,omitempty"`
}

// Restoration says that a released owner was handed back to its operator.
type Restoration struct {
	// uid is that of the owner that was made from the record.
	// +kubebuilder:validation:Type=string
	UID types.UID `json:"uid"`
	// by is the user who asked for it.
	By string `json:"by"`
	// at is when.
	At metav1.Time `json:"at"`
}

// Resolution says that what a release may have leaked has been dealt with.
type Resolution struct {
	// by is the user who said so, or who restored the owner.
	By string `json:"by"`
	// at is when.
	At metav1.Time `json:"at"`
	// note says how.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	Note string `json:"note,omitempty"`
}

// FinalizerStatus is the state of one finalizer and of the operator behind it.
type FinalizerStatus struct {
	// name is the finalizer.
	Name string `json:"name"`
	// manager is the field manager that added it, if that is known.
	// +optional
	Manager string `json:"manager,omitempty"`
	// account is the ServiceAccount, as NAMESPACE/NAME, that admission saw adding it, unless that may be a pipeline's.
	// +optional
	Account string `json:"account,omitempty"`
	// inPod is true if that account's token belonged to a pod.
	// +optional
	InPod bool `json:"inPod,omitempty"`
	// state is Waiting, Protected, Held, WouldRelease, Releasing, Released or Removed.
	State FinalizerState `json:"state"`
	// operatorState is Running, Unknown, Down or Gone.
	// +optional
	OperatorState OperatorState `json:"operatorState,omitempty"`
	// evidence is why the operator is in that state.
	// +optional
	Evidence string `json:"evidence,omitempty"`
	// reason is why the finalizer is held, or which deadline releases it.
	// +optional
	Reason string `json:"reason,omitempty"`
	// waitingSince is when the release-after clock last started.
	// +optional
	WaitingSince *metav1.MicroTime `json:"waitingSince,omitempty"`
	// downSince is when the release-after-down clock last started.
	// +optional
	DownSince *metav1.MicroTime `json:"downSince,omitempty"`
	// goneSince is when the release-after-gone clock last started.
	// +optional
	GoneSince *metav1.MicroTime `json:"goneSince,omitempty"`
	// releaseAt is the earliest deadline, if nothing changes.
	// +optional
	ReleaseAt *metav1.MicroTime `json:"releaseAt,omitempty"`
	// releasedAt is when Sexton removed the finalizer from the owner.
	// +optional
	ReleasedAt *metav1.MicroTime `json:"releasedAt,omitempty"`
	// releasedBy is the user who asked for the release. It is empty if a deadline brought it.
	// +optional
	ReleasedBy string `json:"releasedBy,omitempty"`
}

// DependentStatus says what became of one dependent.
type DependentStatus struct {
	ObjectReference `json:",inline"`
	// evidence is what ties it to the owner: reference, annotation, sdk, field or rule.
	// +optional
	Evidence Evidence `json:"evidence,omitempty"`
	// outcome is Deleted, WouldDelete, Pending, Kept or Left.
	Outcome Outcome `json:"outcome"`
	// reason is why it is pending, kept or left.
	// +optional
	Reason Reason `json:"reason,omitempty"`
	// message says the same for people.
	// +optional
	Message string `json:"message,omitempty"`
	// releasedFinalizers were removed from it by Sexton. Each is listed before its removal.
	// +optional
	// +listType=set
	ReleasedFinalizers []string `json:"releasedFinalizers,omitempty"`
}

// Totals counts releases and dependents.
type Totals struct {
	// released counts finalizers removed from the owner and its dependents.
	Released int32 `json:"released"`
	// deleted counts dependents that Sexton deleted.
	Deleted int32 `json:"deleted"`
	// kept counts dependents that are meant to stay.
	Kept int32 `json:"kept"`
	// left counts dependents that are pending or in doubt, or that audit mode would delete.
	Left int32 `json:"left"`
}

// Blocker is what refuses a write.
type Blocker struct {
	// reason is DeadWebhook, WebhookDenied, ConversionFailed, ValidationFailed,
	// WriteUndone, Forbidden, Confined, NamespaceGone, Unreadable or ManifestNotStored.
	Reason BlockedReason `json:"reason"`
	// name is the webhook, policy, CRD, right, namespace or Secret in the way.
	Name string `json:"name"`
	// message quotes the API server.
	// +optional
	Message string `json:"message,omitempty"`
	// fix is a command that removes the blocker, or opens it for editing.
	// +optional
	Fix string `json:"fix,omitempty"`
	// since is when the first write was refused for this reason.
	Since metav1.Time `json:"since"`
}
