package compat

import (
	"testing"

	"sexton.dev/sexton/test/harness"
)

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

// awaitOperator waits for the events first, so that the retry finds all that they brought about.
func (t *trial) awaitOperator() {
	t.t.Helper()
	controller := t.operator.controller
	idle := func() bool { return len(controller.pending(listAll(t.t, t.API, t.operator.kinds))) == 0 }
	t.Eventually("the operator has nothing left to do", func() bool {
		wasIdle := idle()
		controller.retry()
		return wasIdle && idle()
	})
}

func (t *trial) provisioned(thing string) bool { return t.operator.cloud.all()[t.external(thing)] }

func (t *trial) expect(what string, holds bool) {
	t.t.Helper()
	if !holds {
		t.t.Errorf("the habit does not show: it is not true that %s", what)
	}
}
