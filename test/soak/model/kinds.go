package model

// Kind is a kind of owner.
type Kind struct {
	Name string
	// Operator is an index into Conditions.Operators.
	Operator int
	Inject   Inject
	Habit    Habit
	// LabelsOnly is inject-owner-references: "false". KeepIf is a keep-if on a switch in the spec.
	LabelsOnly, KeepIf bool
	// Wide starts with extra-dependents that names claims, Secrets and PriorityClasses. The others start with none.
	Wide bool
}

func (k Kind) writesReferences() bool { return !k.LabelsOnly && !k.KeepIf }

// Inject is the setting inject-finalizer.
type Inject string

// Auto is the default, so the setting is left out.
const (
	Auto   Inject = ""
	Always Inject = "true"
	Never  Inject = "false"
)

// Habit is what a kind's operator shows of its finalizer. Sexton learns that from every owner of the kind, so
// each kind has a sample owner outside the histories that shows it first, and no history depends on another.
type Habit string

const (
	// AlwaysAdds has had its finalizer on the sample from the start.
	AlwaysAdds Habit = "always adds"
	// AddsAloneOnceUpgraded adds none until its upgrade, and then one to a sample that lacks Sexton's.
	AddsAloneOnceUpgraded Habit = "adds alone once upgraded"
	// AddsBehindOnceUpgraded does the same behind Sexton's.
	AddsBehindOnceUpgraded Habit = "adds behind once upgraded"
)

// Kinds has three for each operator. All are in one API group.
var Kinds = []Kind{
	{Name: "Cache", Operator: 0, Habit: AlwaysAdds, Wide: true},
	{Name: "Queue", Operator: 0, Habit: AlwaysAdds, KeepIf: true},
	{Name: "Mirror", Operator: 0, Habit: AddsAloneOnceUpgraded},

	{Name: "Broker", Operator: 1, Habit: AlwaysAdds, Inject: Always},
	{Name: "Ledger", Operator: 1, Habit: AlwaysAdds, LabelsOnly: true, Wide: true},
	{Name: "Router", Operator: 1, Habit: AlwaysAdds, Inject: Never, Wide: true},

	{Name: "Tunnel", Operator: 2, Habit: AlwaysAdds},
	{Name: "Bucket", Operator: 2, Habit: AlwaysAdds, Inject: Always, KeepIf: true, Wide: true},
	{Name: "Stream", Operator: 2, Habit: AddsBehindOnceUpgraded, Wide: true},
}
