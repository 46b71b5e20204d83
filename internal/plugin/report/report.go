// Package report is the answer of every kubectl sexton command. Its JSON is a
// compatibility promise: fields and reasons may be added, and messages reworded.
package report

import (
	"time"

	"sexton.dev/sexton/api/v1alpha1"
)

// Report is one answer.
type Report struct {
	// Subject is the object that was asked about.
	Subject *v1alpha1.ObjectReference `json:"subject,omitempty"`
	Summary string                    `json:"summary"`
	// Notes are the assumptions and caveats under which the findings hold.
	Notes    []string  `json:"notes,omitempty"`
	Findings []Finding `json:"findings"`
	// Operators are the rows of the table that status shows.
	Operators []OperatorRow `json:"operators,omitempty"`
	// Unread says what could not be read. The answer is partial unless it is empty.
	Unread []string `json:"unread,omitempty"`
	Next   Steps    `json:"next,omitempty"`
}

// Finding is one fact, with those that explain it.
type Finding struct {
	Reason  Reason `json:"reason"`
	Message string `json:"message,omitempty"`
	// Objects are all of one kind, except in an OperatorRow. The rest of the finding holds for each.
	Objects       []v1alpha1.ObjectReference `json:"objects,omitempty"`
	Finalizer     string                     `json:"finalizer,omitempty"`
	OperatorState v1alpha1.OperatorState     `json:"operatorState,omitempty"`
	// Evidence is why the operator is in that state.
	Evidence string `json:"evidence,omitempty"`
	// ReleaseAt is the latest deadline of the objects concerned.
	ReleaseAt time.Time `json:"releaseAt,omitzero"`
	// FirstReleaseAt is the earliest, if they differ.
	FirstReleaseAt time.Time `json:"firstReleaseAt,omitzero"`
	// Record names a Cleanup. At and By are when and on whose word something was done; By is empty for Sexton.
	Record string    `json:"record,omitempty"`
	At     time.Time `json:"at,omitzero"`
	By     string    `json:"by,omitempty"`
	// Field and Value are an identifier, a setting, or a kind with its mode. Field alone is a resource on which
	// Sexton lacks a right. Count is a total.
	Field string `json:"field,omitempty"`
	Value string `json:"value,omitempty"`
	Count int    `json:"count,omitempty"`
	// Since is when a leaked object was created, or a warning last given. Of several it is the earliest.
	Since time.Time `json:"since,omitzero"`
	// Order counts from 1. A deletion begins after the one of a lower order that leads to it.
	Order int `json:"order,omitempty"`
	// Until is when a hold ends at the latest.
	Until time.Time `json:"until,omitzero"`
	// Cause is the same for findings that one operator's state explains. As text, those are shown together.
	Cause string `json:"cause,omitempty"`
	// WideOnly keeps a finding out of the usual text.
	WideOnly bool `json:"-"`
	// Command acts on the finding, for the first of the objects concerned.
	Command string    `json:"command,omitempty"`
	Details []Finding `json:"details,omitempty"`
}

// OperatorRow sums up the opted-in kinds of one operator.
type OperatorRow struct {
	// Name is made of the API groups of the Kinds.
	Name string `json:"name"`
	// Accounts are the operator's ServiceAccounts, if they are known.
	Accounts []string `json:"accounts,omitempty"`
	// State is the worst among the kinds. It is empty if no owner has a finalizer, and no operator is declared.
	State v1alpha1.OperatorState `json:"state,omitempty"`
	// Modes has each mode that is in force for some owner.
	Modes  []v1alpha1.Mode `json:"modes"`
	Paused bool            `json:"paused,omitempty"`
	// Kinds are the names of the CRDs.
	Kinds []string `json:"kinds"`
	// Namespaces are those that are opted in and have an owner. Owners and Stuck count only where it is opted in.
	Namespaces  []string  `json:"namespaces,omitempty"`
	Owners      int       `json:"owners"`
	Stuck       int       `json:"stuck"`
	NextRelease time.Time `json:"nextRelease,omitzero"`
	// Leaks counts the unresolved releases.
	Leaks int `json:"leaks"`
	// MissingRights are the resources on which Sexton lacks a right that the kinds need.
	MissingRights []string `json:"missingRights,omitempty"`
	// Findings are what a person should know beyond the numbers.
	Findings []Finding `json:"findings,omitempty"`
}

// Steps are in the order in which to try them.
type Steps []Step

// Step is something for a person to do.
type Step struct {
	Purpose string `json:"purpose"`
	Command string `json:"command"`
}

// Reason is the type of a finding. Besides those below, each v1alpha1.Reason
// and v1alpha1.BlockedReason is one, as are HoldingNamespace and WouldHoldNamespace.
type Reason string

// What holds up a deletion.
const (
	Terminating           Reason = "Terminating"
	NotDeleted            Reason = "NotDeleted"
	Finalizer             Reason = "Finalizer"
	Operator              Reason = "Operator"
	Candidate             Reason = "Candidate"
	PodsFirst             Reason = "PodsFirst"
	ShuttingDown          Reason = "ShuttingDown"
	APIServiceUnavailable Reason = "APIServiceUnavailable"
	NamespaceCondition    Reason = "NamespaceCondition"
	Condition             Reason = "Condition"
	Warning               Reason = "Warning"
	InUse                 Reason = "InUse"
	AddedBy               Reason = "AddedBy"
)

// What Sexton does about it.
const (
	WillRelease    Reason = "WillRelease"
	WillBypass     Reason = "WillBypass"
	Protected      Reason = "Protected"
	Held           Reason = "Held"
	Needed         Reason = "Needed"
	NotAllowed     Reason = "NotAllowed"
	NotEnforced    Reason = "NotEnforced"
	NotInstalled   Reason = "NotInstalled"
	NotRunning     Reason = "NotRunning"
	SettingsUnread Reason = "SettingsUnread"
)

// The sections of a preview, a release and a suggestion, and what only they list.
const (
	Waits      Reason = "Waits"
	Released   Reason = "Released"
	Collected  Reason = "Collected"
	Deferred   Reason = "Deferred"
	Uncertain  Reason = "Uncertain"
	Unknown    Reason = "Unknown"
	Stranded   Reason = "Stranded"
	WillHang   Reason = "WillHang"
	Race       Reason = "Race"
	Left       Reason = "Left"
	Kept       Reason = "Kept"
	Unfinished Reason = "Unfinished"
	Matched    Reason = "Matched"
	Shared     Reason = "Shared"
	Setting    Reason = "Setting"
	Dependent  Reason = "Dependent"
	Content    Reason = "Content"
	NotCovered Reason = "NotCovered"
	Bypassed   Reason = "Bypassed"
	Failure    Reason = "Failure"
)

// What only a scan finds.
const (
	Stuck              Reason = "Stuck"
	MalformedReference Reason = "MalformedReference"
	IllegalReference   Reason = "IllegalReference"
	OwnerGone          Reason = "OwnerGone"
	KindGone           Reason = "KindGone"
	StrayFinalizer     Reason = "StrayFinalizer"
	BadSettings        Reason = "BadSettings"
	SettingsWarning    Reason = "SettingsWarning"
)

// What comes after a release, and what only status lists.
const (
	Leak              Reason = "Leak"
	Identifier        Reason = "Identifier"
	Manifest          Reason = "Manifest"
	ManifestMissing   Reason = "ManifestMissing"
	OperatorStopped   Reason = "OperatorStopped"
	OperatorStarted   Reason = "OperatorStarted"
	Leftover          Reason = "Leftover"
	Restorable        Reason = "Restorable"
	Resolvable        Reason = "Resolvable"
	Redacted          Reason = "Redacted"
	Overwritten       Reason = "Overwritten"
	RestoreUnfinished Reason = "RestoreUnfinished"
	Restoring         Reason = "Restoring"
	Resolved          Reason = "Resolved"
	Kind              Reason = "Kind"
	Audited           Reason = "Audited"
	HasOwnersUID      Reason = "HasOwnersUID"
	LooksOwned        Reason = "LooksOwned"
	OptedIn           Reason = "OptedIn"
	IfEnforced        Reason = "IfEnforced"
	WebhookNotReached Reason = "WebhookNotReached"
)

// What enable, disable, pause and resume do.
const (
	Marked    Reason = "Marked"
	Unmarked  Reason = "Unmarked"
	Unchanged Reason = "Unchanged"
)

// Paused is the reason of a finding about a pause.
const Paused = Reason(v1alpha1.ReasonPaused)
