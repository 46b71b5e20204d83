package compat

import (
	"sexton.dev/sexton/test/harness"
)

// A habit is a make-believe operator that behaves as some real ones do.
type habit struct {
	// id names its subtests, its ServiceAccount and its namespaces.
	id string
	// title is its row in docs/compatibility.md.
	title string

	// kind is that of the owners. group is ID.example.com unless it is set.
	kind, group string
	// profile is set if only that built-in profile makes the habit safe. The kind then has its real name.
	profile string
	// childKind is another kind of the group, whose objects the operator makes and reconciles itself.
	childKind       string
	childIsOptedIn  bool
	hasEarlierOwner bool
	// manifest is what a user writes into each owner.
	manifest []harness.Edit
	// hasSecret gives each owner a Secret NAME-credentials, which the user makes.
	hasSecret bool
	// hasWebhook is a fail-closed webhook, which refuses every update while the operator does not run.
	hasWebhook bool

	// reconcile gets each version of each object of the kinds. onDelete, if set, gets the delete event.
	reconcile, onDelete func(*work)

	// refuses is true if the operator keeps a deleted owner on purpose, and slow if it only takes hours.
	refuses, slow bool
	// neverReleased is true if Sexton leaves the operator's finalizer even after an uninstall.
	neverReleased bool
	// forgets is the end of the name of an object that the operator leaks by mistake. Sexton may collect it.
	forgets string

	// proof shows, without Sexton, that the operator has the habit.
	proof func(*trial)
}

var habits = []habit{
	addsOnlyToAnEmptyList,
	withoutProfile(addsOnlyToAnEmptyList),
	startsOnItsFirstFinalizer,
	withoutProfile(startsOnItsFirstFinalizer),
	revivesATerminatingOwner,
	overwritesFinalizers,
	hasUsersWriteItsFinalizer,
	putsFinalizersOnBuiltInObjects,

	guardsOnlyTheDeleteEvent,
	refusesOnPurpose,
	needsHours,
	leavesAWebhookBehind(readsItsOwnSecret),
	leavesAWebhookBehind(usesNoFinalizer),

	worksThroughAChildKind,
	createsItsOwnResources,
	usesNoFinalizer,
	setsNoReferences,
	readsItsOwnSecret,
}

// withoutProfile is the same operator under a name that Sexton does not know. All that Sexton
// can go by is an earlier owner of the kind, which already has the operator's finalizer.
func withoutProfile(h habit) habit {
	h.id += "-no-profile"
	h.group, h.profile = "", ""
	h.hasEarlierOwner = true
	return h
}
