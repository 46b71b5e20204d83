package compat

import (
	"sexton.dev/sexton/test/harness"
)

// These operators have habits in whether and when they let a deletion go ahead.

const mayDelete = "delete-clustername"

var guardsOnlyTheDeleteEvent = habit{
	id:      "delete-event",
	title:   "Guards its data only on the delete event, and replaces a child whose references differ",
	kind:    "postgresql",
	group:   "acid.zalan.do",
	profile: "postgresqls.acid.zalan.do",
	reconcile: func(w *work) {
		if w.terminating() {
			w.remove(w.statefulSet(), w.claim())
			return
		}
		if current := w.find(w.statefulSet()); current != nil && len(current.GetOwnerReferences()) > 0 {
			w.remove(current)
			// The new StatefulSet looks like the old one, so the judge needs a trace.
			w.provision("outage")
		}
		w.ensure(w.statefulSet())
		w.ensure(w.claim())
		w.reportReady()
	},
	onDelete: func(w *work) {
		if w.object.GetAnnotations()[mayDelete] == w.object.GetName() {
			w.remove(w.statefulSet(), w.claim())
		}
	},
	proof: func(t *trial) {
		owner := t.create()
		referencing := t.Update(t.statefulSet(), harness.OwnedBy(owner))
		t.change(owner, harness.Label("resync", "1"))
		t.expect("the StatefulSet was replaced", t.Find(referencing) == nil && t.Find(t.statefulSet()) != nil)

		t.delete(owner)
		t.expect("the guard saved the claim", !harness.Terminating(t.Get(t.claim())))
		t.delete(t.create(harness.Finalizer(strangersFinalizer)))
		t.AwaitGone(t.claim())
	},
}

var refusesOnPurpose = habit{
	id:            "refuses",
	title:         "Refuses a deletion on purpose while it runs",
	kind:          "Cluster",
	manifest:      []harness.Edit{harness.Field("spec.terminationPolicy", "DoNotTerminate")},
	refuses:       true,
	neverReleased: true,
	reconcile: func(w *work) {
		switch {
		case !w.terminating():
			w.addFinalizer()
			w.ensure(w.statefulSet(), controlledBy(w.object))
			w.ensure(w.claim())
			w.reportReady()
		case w.spec("terminationPolicy") != "DoNotTerminate":
			w.removeFinalizer()
		}
	},
	onDelete: func(w *work) { w.remove(w.claim()) },
	proof: func(t *trial) {
		owner := t.create()
		t.delete(owner)
		t.expect("the operator keeps its finalizer", hasFinalizer(t.Get(owner)))
		t.change(owner, harness.Field("spec.terminationPolicy", "Delete"))
		t.AwaitGone(owner, t.claim())
	},
}

var needsHours = habit{
	id:    "needs-hours",
	title: "May need more than an hour",
	kind:  "Datacenter",
	slow:  true,
	reconcile: func(w *work) {
		if w.terminating() {
			w.waitUntil(w.cloud.hoursHavePassed(w.namespace))
			w.deprovision("ring member")
			w.remove(w.claim())
			w.removeFinalizer()
			return
		}
		w.addFinalizer()
		w.provision("ring member")
		w.ensure(w.statefulSet(), controlledBy(w.object))
		w.ensure(w.claim())
		w.reportReady()
	},
	proof: func(t *trial) {
		owner := t.create()
		t.delete(owner)
		t.expect("the clean-up is under way", hasFinalizer(t.Get(owner)) && t.provisioned("ring member"))
		t.operator.cloud.letHoursPass(t.namespace)
		t.awaitOperator()
		t.expect("the clean-up has ended", t.Find(owner) == nil && !t.provisioned("ring member"))
	},
}

// leavesAWebhookBehind is the same operator with a fail-closed webhook. If the operator has
// no finalizer, Sexton's is the only one that the dead webhook can keep from coming off.
func leavesAWebhookBehind(h habit) habit {
	h.id += "-webhook"
	h.title = "Leaves a fail-closed webhook behind"
	h.hasWebhook = true
	h.proof = func(t *trial) {
		t.expect("the dead webhook refused an update", t.operator.refusals > 0)
		t.change(t.create(), harness.Label("accepted", "while-the-operator-runs"))
	}
	return h
}
