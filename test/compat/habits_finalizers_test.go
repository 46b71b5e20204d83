package compat

import (
	"slices"

	"sexton.dev/sexton/test/harness"
)

// These operators have habits in how they read and write finalizers.

var addsOnlyToAnEmptyList = habit{
	id:      "empty-list",
	title:   "Adds its finalizer only to an empty list",
	kind:    "PostgresUser",
	group:   "db.movetokube.com",
	profile: "*.db.movetokube.com",
	reconcile: func(w *work) {
		if w.terminating() {
			w.deprovision("login")
			w.removeFinalizer()
			return
		}
		if len(w.object.GetFinalizers()) == 0 {
			w.addFinalizer()
		}
		w.provision("login")
		w.ensure(w.secret(), controlledBy(w.object))
		w.reportReady()
	},
	proof: func(t *trial) {
		owner := t.create(harness.Finalizer(strangersFinalizer))
		t.expect("the login exists", t.provisioned("login"))
		t.expect("the operator left its finalizer off", !hasFinalizer(owner))
	},
}

var startsOnItsFirstFinalizer = habit{
	id:      "none-to-some",
	title:   "Starts work when the finalizers go from none to some",
	kind:    "ClickHouseInstallation",
	group:   "clickhouse.altinity.com",
	profile: "clickhouseinstallations.clickhouse.altinity.com",
	reconcile: func(w *work) {
		switch {
		case w.terminating():
			w.remove(w.claim())
			w.removeFinalizer()
		case !hasFinalizer(w.object):
			w.addFinalizer()
		case w.before != nil && len(w.before.GetFinalizers()) == 0:
			w.ensure(w.statefulSet(), controlledBy(w.object))
			w.ensure(w.claim())
			w.reportReady()
		}
	},
	proof: func(t *trial) {
		owner := t.create(harness.Finalizer(strangersFinalizer))
		t.expect("the operator added its finalizer", hasFinalizer(owner))
		t.expect("the database was never created", t.Find(t.statefulSet()) == nil)
	},
}

var revivesATerminatingOwner = habit{
	id:    "revives",
	title: "Treats a terminating resource without its finalizer as alive",
	kind:  "MongoDB",
	reconcile: func(w *work) {
		if w.terminating() && hasFinalizer(w.object) {
			w.remove(w.secret())
			w.removeFinalizer()
			return
		}
		if !w.terminating() {
			w.addFinalizer()
		}
		w.ensure(w.secret())
		w.ensure(w.statefulSet(), controlledBy(w.object))
		w.reportReady()
	},
	proof: func(t *trial) {
		owner := t.create(harness.Finalizer(strangersFinalizer))
		original := t.Get(t.secret())
		t.delete(owner)
		t.expect("the clean-up deleted the Secret", t.Find(original) == nil)
		t.expect("the Secret came back", t.Find(t.secret()) != nil)
	},
}

var overwritesFinalizers = habit{
	id:    "overwrites",
	title: "Drops or overwrites other finalizers",
	kind:  "XtraDB",
	reconcile: func(w *work) {
		if w.terminating() {
			w.deprovision("backups")
			w.update(w.object, func(o *harness.Object) { o.SetFinalizers(nil) })
			return
		}
		w.update(w.object, func(o *harness.Object) { o.SetFinalizers([]string{finalizerOf(o)}) })
		w.provision("backups")
		w.ensure(w.statefulSet(), controlledBy(w.object))
		w.reportReady()
	},
	proof: func(t *trial) {
		owner := t.create(harness.Finalizer(strangersFinalizer))
		t.expect("only the operator's finalizer is left",
			slices.Equal(owner.GetFinalizers(), []string{finalizerOf(owner)}))
	},
}

var hasUsersWriteItsFinalizer = habit{
	id:       "users-write",
	title:    "Has users write its finalizers",
	kind:     "Application",
	manifest: []harness.Edit{withFinalizer},
	reconcile: func(w *work) {
		switch {
		case !w.terminating():
			w.ensure(w.claim())
			w.ensure(w.statefulSet(), controlledBy(w.object))
			w.reportReady()
		case hasFinalizer(w.object):
			w.remove(w.claim())
			w.removeFinalizer()
		}
	},
	proof: func(t *trial) {
		owner := t.create(func(o *harness.Object) { o.SetFinalizers(nil) })
		t.expect("the operator added no finalizer", !hasFinalizer(owner))
		t.delete(owner)
		t.expect("the claim stays without the finalizer", !harness.Terminating(t.Get(t.claim())))
		t.delete(t.create())
		t.AwaitGone(t.claim())
	},
}

var putsFinalizersOnBuiltInObjects = habit{
	id:        "built-in",
	title:     "Puts finalizers on built-in objects",
	kind:      "Tunnel",
	hasSecret: true,
	reconcile: func(w *work) {
		finalizer := finalizerOf(w.object)
		if w.terminating() {
			w.deprovision("device")
			w.edit(w.service(), without(finalizer))
			w.edit(w.credentials(), without(finalizer))
			w.removeFinalizer()
			return
		}
		w.addFinalizer()
		w.edit(w.credentials(), harness.Finalizer(finalizer))
		w.ensure(w.service(), controlledBy(w.object), harness.Finalizer(finalizer))
		w.provision("device")
		w.reportReady()
	},
	proof: func(t *trial) {
		finalizer := finalizerOf(t.create())
		t.expect("the Service has the finalizer", slices.Contains(t.Get(t.service()).GetFinalizers(), finalizer))
		t.expect("the user's Secret has it too", slices.Contains(t.Get(t.credentials()).GetFinalizers(), finalizer))
	},
}
