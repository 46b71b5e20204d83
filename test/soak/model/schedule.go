package model

import (
	"fmt"
	"math/rand/v2"
	"slices"
)

// Health is how an operator is.
type Health string

const (
	// Healthy removes its finalizer in its own time, and is never released.
	Healthy Health = "healthy"
	// Failing runs but never removes it, and its kinds have a short release-after.
	Failing Health = "failing"
	// CrashLooping has a pod that is not ready.
	CrashLooping Health = "crash-looping"
	// Uninstalled has no workload.
	Uninstalled Health = "uninstalled"
)

// Presence is what Sexton does in a round.
type Presence string

const (
	// Running is ready throughout.
	Running Presence = "running"
	// Stopped was killed before the round.
	Stopped Presence = "stopped"
	// Crashing is killed right after the moves, in the middle of its work, and
	// started again. The model treats it as Running: a crash changes only the timing.
	Crashing Presence = "crashing"
)

// Conditions hold for every history in a round.
type Conditions struct {
	Sexton    Presence
	Operators [3]Health
	// OptedOut is the kind, if any, whose CRD is not opted in.
	OptedOut string
	// Swapped gives extra-dependents to the kinds that started without, and takes it from the others.
	Swapped bool
	// Upgraded is true once all operators add finalizers.
	Upgraded bool
	// Typo is where somebody has mistyped a setting, if anywhere.
	Typo Typo
}

// Typo is the place of a bad setting.
type Typo string

const (
	// TypoOnCRDs is on every kind.
	TypoOnCRDs Typo = "the CRDs"
	// TypoOnNamespaces is on those for which [World.Mistypes] is true.
	TypoOnNamespaces Typo = "some namespaces"
)

// Finalizes reports whether a kind's operator has shown that it adds a finalizer.
func (c Conditions) Finalizes(kind Kind) bool { return kind.Habit == AlwaysAdds || c.Upgraded }

// Wide reports whether a kind has extra-dependents now.
func (c Conditions) Wide(kind Kind) bool { return kind.Wide != c.Swapped }

// Usual are the conditions at the start.
var Usual = Conditions{Sexton: Running, Operators: [...]Health{Healthy, Healthy, Failing}}

// Activity is what the histories do in a round.
type Activity string

const (
	// Pause has no moves. Conditions change only in such a round, so that no move races with a change.
	Pause Activity = "no moves"
	// Build makes owners and dependents.
	Build Activity = "build"
	// Anything draws from every move.
	Anything Activity = "anything"
	// Teardown deletes the owners, which puts every link to the test. It leaves those that CloseDown takes.
	Teardown Activity = "teardown"
	// CloseDown deletes a CRD, and the namespaces of some histories.
	CloseDown Activity = "close down"
	// FinishUp removes the finalizers that those wait for.
	FinishUp Activity = "finish up"
)

// Round is one step that all histories of a batch take together.
type Round struct {
	Conditions
	Activity Activity
	// Doomed is the kind whose CRD is deleted in the end, and Closing is true from then on.
	Doomed  string
	Closing bool
}

func (r Round) String() string {
	text := fmt.Sprintf("%s: Sexton %s, operators %v", r.Activity, r.Sexton, r.Operators)
	if r.OptedOut != "" {
		text += ", " + r.OptedOut + " opted out"
	}
	if r.Swapped {
		text += ", extra-dependents swapped"
	}
	if r.Upgraded {
		text += ", operators upgraded"
	}
	if r.Typo != "" {
		text += ", a bad setting on " + string(r.Typo)
	}
	if r.Closing {
		text += ", the CRD of " + r.Doomed + " deleted"
	}
	return text
}

// BatchSize is how many consecutive seeds share a schedule.
const BatchSize = 100

// Schedule returns the rounds of the batch that a seed belongs to. Each has
// every sort of trouble, at random times, which may overlap.
func Schedule(seed uint64) []Round {
	random := rand.New(rand.NewPCG(seed/BatchSize, 0))
	conditions := make([]Conditions, 8)
	for i := range conditions {
		conditions[i] = Usual
	}
	during := func(longest int, change func(*Conditions)) {
		length := 1 + random.IntN(longest)
		start := random.IntN(len(conditions) - length + 1)
		for i := range length {
			change(&conditions[start+i])
		}
	}
	// An opt-out would take Sexton's finalizer off the sample, and leave what Sexton knows to the other histories.
	// It would also make Sexton forget an operator that is not declared.
	mayOptOut := slices.DeleteFunc(slices.Clone(Kinds), func(k Kind) bool {
		return k.Habit == AddsBehindOnceUpgraded || k.Undeclared
	})
	optedOut := oneOf(random, mayOptOut...).Name
	during(2, func(c *Conditions) { c.OptedOut = optedOut })
	during(3, func(c *Conditions) { c.Operators[1] = CrashLooping })
	during(2, func(c *Conditions) { c.Sexton = Crashing })
	during(1, func(c *Conditions) { c.Sexton = Stopped })
	during(3, func(c *Conditions) { c.Sexton = Stopped })
	for !uninstallIsWatched(conditions) {
		for i := range conditions {
			conditions[i].Operators[0] = Healthy
		}
		during(3, func(c *Conditions) { c.Operators[0] = Uninstalled })
	}
	during(5, func(c *Conditions) { c.Swapped = true })
	for i := random.IntN(len(conditions)); i < len(conditions); i++ {
		conditions[i].Upgraded = true
	}

	round := Round{Conditions: Usual, Activity: Build, Doomed: oneOf(random, Kinds...).Name}
	rounds := []Round{round}
	add := func(next Conditions, activity Activity) {
		if round.steady() != next.steady() && activity != Pause {
			round.Conditions = next.steady()
			round.Activity = Pause
			rounds = append(rounds, round)
		}
		round.Conditions = next
		round.Activity = activity
		rounds = append(rounds, round)
	}
	for _, c := range conditions {
		add(c, Anything)
	}
	last := Usual
	last.Sexton = Crashing
	last.Upgraded = true
	add(last, Teardown)
	// Sexton stays up from here on: one pass of Kubernetes' without it would end every hold.
	last.Sexton = Running
	round.Closing = true
	add(last, CloseDown)
	// No hold may end because of any of this.
	troubled := last
	troubled.Typo = oneOf(random, TypoOnCRDs, TypoOnNamespaces)
	troubled.Operators[random.IntN(2)] = oneOf(random, CrashLooping, Uninstalled)
	add(troubled, Pause)
	add(last, FinishUp)
	// With no healthy operator left, all that may be released must be.
	last.Operators[0] = CrashLooping
	last.Operators[1] = Uninstalled
	add(last, Pause)
	return rounds
}

// uninstallIsWatched reports whether the first operator is uninstalled, and Sexton runs at that moment. Otherwise
// Sexton could not tell an undeclared operator's last writes from those of a successor, and would call it Unknown.
func uninstallIsWatched(conditions []Conditions) bool {
	i := slices.IndexFunc(conditions, func(c Conditions) bool { return c.Operators[0] == Uninstalled })
	return i >= 0 && conditions[i].Sexton != Stopped && conditions[max(i-1, 0)].Sexton != Stopped
}

// steady is the conditions at the start and at the end of their round.
func (c Conditions) steady() Conditions {
	if c.Sexton == Crashing {
		c.Sexton = Running
	}
	return c
}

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
	// Undeclared has no setting that names its operator, and so no owner-label either.
	Undeclared bool
	Needs      Needs
}

// Needs is the setting of that name. Most kinds leave it out.
type Needs string

// NeedsLogins adds to the search for the usual fields, and NeedsNone turns it off.
const (
	NeedsLogins Needs = "secrets=.spec." + Needs(Login)
	NeedsNone   Needs = "none"
)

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
	{Name: "Cache", Operator: 0, Habit: AlwaysAdds, Wide: true, Needs: NeedsLogins},
	{Name: "Queue", Operator: 0, Habit: AlwaysAdds, KeepIf: true, Undeclared: true},
	{Name: "Mirror", Operator: 0, Habit: AddsAloneOnceUpgraded},

	{Name: "Broker", Operator: 1, Habit: AlwaysAdds, Inject: Always, Undeclared: true},
	{Name: "Ledger", Operator: 1, Habit: AlwaysAdds, LabelsOnly: true, Wide: true, Needs: NeedsLogins},
	{Name: "Router", Operator: 1, Habit: AlwaysAdds, Inject: Never, Wide: true},

	{Name: "Tunnel", Operator: 2, Habit: AlwaysAdds},
	{Name: "Bucket", Operator: 2, Habit: AlwaysAdds, Inject: Always, KeepIf: true, Wide: true},
	{Name: "Stream", Operator: 2, Habit: AddsBehindOnceUpgraded, Wide: true, Needs: NeedsNone},
}
