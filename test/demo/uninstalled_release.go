package main

import (
	"fmt"
	"os"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/test/harness"
)

const releaseDatabases = 3

type uninstalledRelease struct {
	mysql *harness.Kind
}

func (uninstalledRelease) introduce() (title, background string) {
	return "The helm uninstall that leaks", fmt.Sprintf(
		`One Helm release holds an operator, its credentials and %d MySQL resources, each
with a database in the cloud. Helm deletes the operator first, and those last.`, releaseDatabases)
}

// install sets the operator to work, and then has Helm adopt all of its objects.
func (u uninstalledRelease) install(s shell, namespace string) (cloud *harness.Cloud, owners []*harness.Object) {
	operator := s.Account(namespace, "mysql-operator").Deploy()
	cloud = operator.Cloud(u.mysql, namespace)
	for i := range releaseDatabases {
		credentials := harness.Field("spec.credentialsSecretRef.name", cloud.Credentials.GetName())
		owners = append(owners, cloud.Provision(fmt.Sprint("db-", i), credentials))
	}

	var manifests []*harness.Object
	parts := []*harness.Object{operator.ServiceAccount, operator.Deployment, cloud.Credentials}
	for _, object := range slices.Concat(parts, operator.Grants, owners) {
		manifest := object.DeepCopy()
		manifest.Object["metadata"] = map[string]any{"name": object.GetName()}
		manifests = append(manifests, manifest)
	}
	dir, err := os.MkdirTemp(s.Plane.Dir, "chart-")
	s.expect(err == nil, "the chart has a directory")
	result := s.Helm("install", "shop", harness.WriteChart(s.t, dir, manifests...), "-n", namespace,
		"--take-ownership", "--disable-openapi-validation")
	s.expect(result.Status == 0, "Helm installs the chart: "+result.Stderr)
	return cloud, owners
}

func (u uninstalledRelease) without(s shell) {
	namespace := s.PlainNamespace("orders")
	cloud, _ := u.install(s, namespace)
	s.expect(s.helm("uninstall", "shop", "-n", namespace), "Helm succeeds")
	s.AwaitGone(cloud.Operator.Pod)
	leaked := len(cloud.Databases())
	s.say("Helm is content, but nobody is left to clean up. Leaked databases: %d of %d.", leaked, releaseDatabases)
	s.expect(leaked == releaseDatabases, "every database has leaked")
}

func (u uninstalledRelease) with(s shell) {
	s.optIn(u.mysql)
	namespace := s.optedInNamespace("orders2", u.mysql)
	cloud, owners := u.install(s, namespace)
	// Sexton learns of an operator within moments. A person is never that quick, but this program is.
	s.Eventually("Sexton knows the operator", func() bool {
		s.Warnings()
		s.Delete(cloud.Operator.Deployment, client.DryRunAll)
		return len(s.Warnings()) > 0
	})
	s.CatchUp()

	s.expect(!s.helm("uninstall", "shop", "-n", namespace), "Helm is refused")
	s.say("Sexton refused to let the operator go. Helm deleted the rest, so the clean-up runs.")
	s.AwaitGone(owners...)
	s.CatchUp()
	s.expect(s.helm("uninstall", "shop", "-n", namespace), "Helm's second run succeeds")
	s.AwaitGone(cloud.Operator.Pod, cloud.Credentials)
	leaked := len(cloud.Databases())
	s.say("The second run removed the operator. Leaked databases: %d of %d.", leaked, releaseDatabases)
	s.expect(leaked == 0, "no database has leaked")
}
