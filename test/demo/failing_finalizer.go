package main

import (
	"strings"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

const failure = "the task 'drop schema' failed"

type failingFinalizer struct {
	operator *harness.Operator
	database *harness.Kind
}

func (failingFinalizer) introduce() (title, background string) {
	return "The finalizer that always fails",
		`An Ansible operator keeps running, but a bug fails every run of its finalizer,
so it never takes the finalizer off.`
}

func (f failingFinalizer) play(s shell, namespace string) *harness.Object {
	orders := s.Create(f.database.New(namespace, "orders"))
	f.operator.AddFinalizer(orders, "db.example.com/cleanup")
	s.kubectl("-n", namespace, "delete", "database", "orders", "--wait=false")
	f.operator.SetStatus(orders, map[string]any{"failure": failure})
	return orders
}

func (f failingFinalizer) without(s shell) {
	namespace := s.PlainNamespace("billing")
	s.stays(f.play(s, namespace))
	s.say("%s later it is still terminating, and it always will be.", longEnough)
	s.kubectl("-n", namespace, "get", "database", "orders", "-o", "jsonpath={.metadata.finalizers}")
}

func (f failingFinalizer) with(s shell) {
	s.optIn(f.database)
	namespace := s.optedInNamespace("billing2", f.database)
	orders := f.play(s, namespace)
	s.stays(orders)
	s.say("An operator that runs may be refusing on purpose, so Sexton sets no deadline.")
	s.plugin("why", "-n", namespace, "database/orders")

	const deadline = 5 * time.Second
	s.say("This one is just buggy. One annotation gives it a deadline.")
	s.kubectl("annotate", "--field-manager=sexton", "crd", f.database.Name,
		v1alpha1.ReleaseAfterKey+"="+deadline.String())
	s.AwaitGone(orders)
	s.say("The Database has gone. Sexton stored a record and the manifest before the release.")

	record := s.AwaitPhase(orders, v1alpha1.PhaseFinished)
	s.expect(strings.Contains(s.Manifest(record), "drop schema"), "the manifest shows the last status")
	s.kubectl("get", "cleanups")
}
