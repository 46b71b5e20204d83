package compat

import (
	"sexton.dev/sexton/test/harness"
)

// These operators have habits in how they make their children and tie them to the owner.

var worksThroughAChildKind = habit{
	id:        "child-kind",
	title:     "Works through child kinds that share its finalizer, and deletes claims by label",
	kind:      "Database",
	childKind: "Component",
	// Both policies are in every cell: one owner is to lose its data, and one to keep it.
	manifest: []harness.Edit{func(o *harness.Object) {
		if o.GetName() == laterOwner {
			harness.Field("spec.terminationPolicy", "Halt")(o)
		}
	}},
	reconcile: func(w *work) {
		switch {
		case w.isChild():
			reconcileComponent(w)
		case w.terminating():
			w.remove(w.child())
			w.waitUntil(w.find(w.child()) == nil)
			w.removeFinalizer()
		default:
			w.addFinalizer()
			policy := harness.Field("spec.terminationPolicy", w.spec("terminationPolicy"))
			w.ensure(w.child(), controlledBy(w.object), withFinalizer, policy)
			w.reportReady()
		}
	},
	proof: func(t *trial) {
		owner := t.create()
		t.expect("the Component shares the finalizer", hasFinalizer(t.Get(t.child())))
		byLabel := t.Create(harness.Claim(t.namespace, "by-label-only", harness.Label(instanceLabel, t.name)))
		t.delete(owner)
		t.AwaitGone(owner, t.child(), t.claim(), byLabel)
	},
}

const instanceLabel = "example.com/instance"

func reconcileComponent(w *work) {
	switch {
	case !w.terminating():
		w.ensure(w.statefulSet(), controlledBy(w.object))
		w.ensure(w.secret(), controlledBy(w.object))
		w.ensure(w.claim(), controlledBy(w.object), harness.Label(instanceLabel, w.name))
	case w.spec("terminationPolicy") == "Halt":
		// The data stays, and so does its password.
		detach := func(o *harness.Object) { o.SetOwnerReferences(nil) }
		w.edit(w.claim(), detach)
		w.edit(w.secret(), detach)
		w.removeFinalizer()
	default:
		w.remove(w.labelled(w.claim(), instanceLabel, w.name)...)
		w.removeFinalizer()
	}
}

var createsItsOwnResources = habit{
	id:             "own-resources",
	title:          "Creates its own resources",
	kind:           "NodePool",
	childKind:      "NodeClaim",
	childIsOptedIn: true,
	reconcile: func(w *work) {
		switch {
		case w.isChild() && w.terminating():
			w.deprovision("machine")
			w.removeFinalizer()
		case w.isChild():
			w.addFinalizer()
			w.provision("machine")
			w.reportReady()
		case !w.terminating():
			w.ensure(w.child(), controlledBy(w.object), harness.Field("spec.size", "large"))
			w.reportReady()
		}
	},
	proof: func(t *trial) {
		t.create()
		t.expect("the operator made a NodeClaim with a machine",
			hasFinalizer(t.Get(t.child())) && t.provisioned("machine"))
	},
}

// usesNoFinalizer ignores the deletion timestamp, as the tutorial does. One of its references is wrong.
var usesNoFinalizer = habit{
	id:      "no-finalizer",
	title:   "Uses no finalizer, or sets no references",
	kind:    "Memcached",
	forgets: "-config",
	reconcile: func(w *work) {
		w.ensure(w.statefulSet(), controlledBy(w.object))
		w.ensure(w.configMap(), harness.MisownedBy(w.object))
		w.reportReady()
	},
	proof: func(t *trial) {
		owner := t.create()
		t.expect("the operator added no finalizer", len(owner.GetFinalizers()) == 0)
		t.delete(owner)
		t.AwaitGone(t.statefulSet())
		t.expect("the ConfigMap has leaked", t.Find(t.configMap()) != nil)
	},
}

// setsNoReferences deletes its children on the delete event, and means the claim to stay.
var setsNoReferences = habit{
	id:    "no-references",
	title: usesNoFinalizer.title,
	kind:  "Queue",
	reconcile: func(w *work) {
		w.ensure(w.statefulSet())
		w.ensure(w.claim())
		w.reportReady()
	},
	onDelete: func(w *work) { w.remove(w.statefulSet()) },
	proof: func(t *trial) {
		owner := t.create()
		t.expect("the StatefulSet has no reference", len(t.Get(t.statefulSet()).GetOwnerReferences()) == 0)
		t.delete(owner)
		t.expect("the operator deleted the StatefulSet", t.Find(t.statefulSet()) == nil)
		t.expect("the claim stays", !harness.Terminating(t.Get(t.claim())))
	},
}

// readsItsOwnSecret gives the Secret a wrong reference. Kubernetes ignores that one, and Sexton repairs it.
var readsItsOwnSecret = habit{
	id:      "reads-secret",
	title:   "Reads one of its own children during the clean-up",
	kind:    "Bucket",
	forgets: "-password",
	reconcile: func(w *work) {
		if w.terminating() {
			w.waitUntil(w.find(w.secret()) != nil)
			w.deprovision("bucket")
			w.removeFinalizer()
			return
		}
		w.addFinalizer()
		w.ensure(w.secret(), harness.MisownedBy(w.object))
		w.provision("bucket")
		w.reportReady()
	},
	proof: func(t *trial) {
		owner := t.create()
		t.Delete(t.secret())
		t.delete(owner)
		t.expect("the clean-up fails without the Secret", hasFinalizer(t.Get(owner)) && t.provisioned("bucket"))
	},
}
