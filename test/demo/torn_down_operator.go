package main

import (
	"fmt"
	"time"

	"sexton.dev/sexton/test/harness"
)

const teamDatabases = 10

type tornDownOperator struct {
	postgres *harness.Kind
}

func (tornDownOperator) introduce() (title, background string) {
	return "The teardown that kills the operator first", fmt.Sprintf(
		`A namespace holds a healthy operator, its rights, its credentials and %d
Postgres resources, each with a database in a make-believe cloud. It is deleted.`, teamDatabases)
}

func (o tornDownOperator) play(s shell, namespace string) (cloud *harness.Cloud, last *harness.Object) {
	cloud = s.Account(namespace, "postgres-operator").Deploy().Cloud(o.postgres, namespace)
	for i := range teamDatabases {
		last = cloud.Provision(fmt.Sprint("db-", i))
	}
	s.kubectl("delete", "namespace", namespace, "--wait=false")
	return cloud, last
}

func (o tornDownOperator) without(s shell) {
	namespace := s.PlainNamespace("preview")
	cloud, last := o.play(s, namespace)
	s.AwaitGone(cloud.Operator.Pod, cloud.Credentials)
	s.Await(last, "is terminating", harness.Terminating)
	s.say("Kubernetes deleted the operator and its credentials before it could clean up.")
	s.kubectl("get", "namespace", namespace)
	leaked := len(cloud.Databases())
	s.say("The namespace is stuck. Leaked databases: %d of %d.", leaked, teamDatabases)
	s.expect(leaked > 0, "databases have leaked")
}

func (o tornDownOperator) with(s shell) {
	s.optIn(o.postgres)
	namespace := s.optedInNamespace("preview2", o.postgres)
	cloud, _ := o.play(s, namespace)
	start := time.Now()
	s.say("Sexton holds the rest of the namespace while the operator cleans up.")
	s.AwaitGone(harness.Namespace(namespace))
	leaked := len(cloud.Databases())
	s.say("The namespace was gone after %s. Leaked databases: %d of %d.", since(start), leaked, teamDatabases)
	s.expect(leaked == 0, "no database has leaked")
	for _, record := range s.Records(o.postgres) {
		s.expect(record.Status.Totals.Released == 0, "no finalizer was forced")
	}
}
