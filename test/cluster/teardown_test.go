//go:build cluster

package cluster

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

const cloudPassword, cloudOperator = "sesame", "memcached-operator"

// A tenant keeps databases in the make-believe cloud, one for each owner in its namespace, shop.
type tenant struct {
	*cluster
	cloud corev1.Pod
}

func TestOperatorFinishesItsCleanUpWhateverIsDeletedAroundIt(t *testing.T) {
	c := connect(t)
	cloud := c.startCloud(c.shop)
	c.install(*helm4)

	scenario := func(name string, play func(tenant)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := tenant{connect(t), cloud}
			s.awaitService()
			play(s)
			s.expectNoLeakAndNoRelease()
		})
	}

	scenario("a namespace with the operator, its rights, its credentials and 50 owners", func(s tenant) {
		owners := s.owners(50)
		s.createAll(s.operator(s.shop), s.credentials(), owners)
		s.awaitDatabases(owners)
		s.Delete(harness.Namespace(s.shop))
		s.AwaitGone(harness.Namespace(s.shop))
	})

	scenario("a tenant's namespace with only the binding and the credentials", func(s tenant) {
		owners := s.owners(3)
		s.createAll(s.operator(s.elsewhere()), s.credentials(), owners)
		s.awaitDatabases(owners)
		s.Delete(harness.Namespace(s.shop))
		s.AwaitGone(harness.Namespace(s.shop))
	})

	scenario("helm uninstall of a Secret and an owner", func(s tenant) {
		owners := s.owners(1)
		s.createAll(s.operator(s.elsewhere()))
		chart := s.installChart(s.credentials(), owners)
		s.awaitDatabases(owners)
		s.awaitNeeded()
		chart.helm("uninstall", "shop")
		s.AwaitGone(append(owners, s.credentials()...)...)
	})

	scenario("helm uninstall of the operator and an owner", func(s tenant) {
		owners, operator := s.owners(1), s.operator(s.shop)
		chart := s.installChart(operator, s.credentials(), owners)
		s.awaitDatabases(owners)
		s.awaitNeeded()
		s.awaitGuard(operator[0])
		if _, err := chart.tryHelm("uninstall", "shop"); err == nil {
			s.t.Fatal("helm uninstall was not refused")
		}
		s.AwaitGone(append(owners, s.credentials()...)...)
		chart.helm("uninstall", "shop")
		s.AwaitGone(operator...)
	})
}

func (c *cluster) startCloud(namespace string) corev1.Pod {
	c.t.Helper()
	c.Create(harness.Build(&corev1.Pod{
		Spec: corev1.PodSpec{Containers: []corev1.Container{imitation("cloud", cloudPassword)}},
	}, namespace, "cloud"))
	c.Eventually("the cloud runs", func() bool { return every(c.pods(namespace, nil), ready) })
	return c.pods(namespace, nil)[0]
}

// elsewhere is a namespace that is not opted in.
func (s tenant) elsewhere() string {
	name := s.PlainNamespace("ops-" + s.shop)
	s.deleteAfterwards(harness.Namespace(name))
	return name
}

// operator builds one that runs in home, and has rights only in the tenant's namespace.
func (s tenant) operator(home string) []*harness.Object {
	account := &harness.Account{Namespace: home, Name: cloudOperator}
	return []*harness.Object{
		harness.Build(&corev1.ServiceAccount{}, home, cloudOperator),
		harness.Build(&rbacv1.Role{
			Rules: []rbacv1.PolicyRule{s.memcached.Rights(), harness.Rights("", "secrets", "get")},
		}, s.shop, cloudOperator),
		harness.Build(&rbacv1.RoleBinding{
			RoleRef:  rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: cloudOperator},
			Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: home, Name: cloudOperator}},
		}, s.shop, cloudOperator),
		operatorDeployment(account, "cloud-operator", s.memcached.Group,
			s.shop, "http://"+s.cloud.Status.PodIP+":8080"),
	}
}

func (s tenant) credentials() []*harness.Object {
	return []*harness.Object{
		harness.Build(&corev1.Secret{
			Data: map[string][]byte{"password": []byte(cloudPassword)},
		}, s.shop, "credentials"),
	}
}

func (s tenant) owners(count int) (owners []*harness.Object) {
	for i := range count {
		owners = append(owners,
			s.memcached.New(s.shop, fmt.Sprint("cache-", i), harness.Field("spec.credentials.name", "credentials")))
	}
	return owners
}

func (s tenant) createAll(groups ...[]*harness.Object) {
	s.t.Helper()
	for _, object := range slices.Concat(groups...) {
		s.Create(object)
	}
}

func (s tenant) installChart(groups ...[]*harness.Object) *release {
	s.t.Helper()
	r := &release{cluster: s.cluster, program: *helm4, home: s.t.TempDir(), namespace: s.shop}
	r.helm("install", "shop",
		harness.WriteChart(s.t, s.t.TempDir(), slices.Concat(groups...)...), "--disable-openapi-validation")
	return r
}

func (s tenant) awaitNeeded() {
	s.t.Helper()
	s.Await(s.credentials()[0], "is marked as needed", func(o *harness.Object) bool {
		return controllerutil.ContainsFinalizer(o, v1alpha1.NeededFinalizer)
	})
}

// awaitGuard waits until deleting a part of the operator draws a warning.
func (s tenant) awaitGuard(part *harness.Object) {
	s.t.Helper()
	s.Eventually("the operator is guarded", func() bool {
		must(s.t, s.API.Delete(s.t.Context(), part.DeepCopy(), client.DryRunAll))
		return strings.Contains(strings.Join(s.Warnings(), " "), "is part of the operator")
	})
}

func (s tenant) awaitDatabases(owners []*harness.Object) {
	s.t.Helper()
	for _, owner := range owners {
		s.Await(owner, "has the operator's finalizer", func(o *harness.Object) bool {
			return controllerutil.ContainsFinalizer(o, operatorFinalizer)
		})
	}
	if got := s.databases(); len(got) != len(owners) {
		s.t.Fatalf("the cloud has %d databases for %d owners", len(got), len(owners))
	}
}

// databases are the tenant's, by the cloud's own log.
func (s tenant) databases() map[string]bool {
	s.t.Helper()
	logs := s.typed.CoreV1().Pods(s.cloud.Namespace).GetLogs(s.cloud.Name, &corev1.PodLogOptions{})
	ledger, err := logs.DoRaw(s.t.Context())
	must(s.t, err)
	existing := map[string]bool{}
	for line := range strings.Lines(string(ledger)) {
		if method, name, ours := strings.Cut(strings.TrimSpace(line), " /"+s.shop+"/"); ours && method == "PUT" {
			existing[name] = true
		} else if ours {
			delete(existing, name)
		}
	}
	return existing
}

func (s tenant) expectNoLeakAndNoRelease() {
	s.t.Helper()
	if leaked := s.databases(); len(leaked) > 0 {
		s.t.Errorf("these databases leaked: %v", leaked)
	}
	for _, record := range s.Records(s.memcached) {
		if record.Status.Totals.Released > 0 {
			s.t.Errorf("%s was released: %s", record.Spec.Owner.Name, record.Status.Message)
		}
	}
}
