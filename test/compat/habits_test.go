package compat

import (
	"slices"
	"testing"

	"sexton.dev/sexton/test/harness"
)

// A habit is a make-believe operator that behaves as some real ones do.
type habit struct {
	// id names its subtests, its ServiceAccount and its namespaces.
	id string
	// title is its row in docs/reference/compatibility.md.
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

// A trial is where a habit's proof runs: one owner, in a namespace that is not opted in.
// Its methods return once the operator has reacted.
type trial struct {
	*harness.Env
	family
	t        *testing.T
	operator *operator
}

func newTrial(t *testing.T, env *harness.Env, o *operator) *trial {
	env = env.Scope(t)
	return &trial{Env: env, family: o.family(env.PlainNamespace(o.id), "sample"), t: t, operator: o}
}

func (t *trial) create(edits ...harness.Edit) *harness.Object {
	t.t.Helper()
	owner := t.operator.createOwner(t.Client, t.namespace, t.name, edits...)
	t.awaitOperator()
	return t.Get(owner)
}

func (t *trial) change(owner *harness.Object, edit harness.Edit) {
	t.t.Helper()
	t.Update(owner, edit)
	t.awaitOperator()
}

func (t *trial) delete(owner *harness.Object) {
	t.t.Helper()
	t.Delete(owner)
	t.awaitOperator()
}

// awaitOperator waits until the operator has handled every event, and trying again changes nothing.
// If an object changes meanwhile, a reconcile that waits for it needs another try.
func (t *trial) awaitOperator() {
	t.t.Helper()
	controller := t.operator.controller
	t.Eventually("the operator has nothing left to do", func() bool {
		before := listAll(t.t, t.API, t.operator.kinds)
		wasIdle := len(controller.pending(before)) == 0
		controller.retry()
		after := listAll(t.t, t.API, t.operator.kinds)
		return wasIdle && slices.EqualFunc(before, after, sameVersion) && len(controller.pending(after)) == 0
	})
}

func (t *trial) provisioned(thing string) bool { return t.operator.cloud.all()[t.external(thing)] }

func (t *trial) expect(what string, holds bool) {
	t.t.Helper()
	if !holds {
		t.t.Errorf("the habit does not show: it is not true that %s", what)
	}
}
