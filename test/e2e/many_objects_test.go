package e2e

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// createMany creates count objects, several at a time.
func (s memcachedShop) createMany(t *testing.T, count int, build func(i int) *harness.Object) []*harness.Object {
	t.Helper()
	objects := make([]*harness.Object, count)
	var group errgroup.Group
	group.SetLimit(16)
	for i := range objects {
		objects[i] = build(i)
		group.Go(func() error { return s.API.Create(t.Context(), objects[i]) })
	}
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
	return objects
}

func TestDeletedCRDWithHundredsOfOwnersLeavesNoDependentOfAnyKind(t *testing.T) {
	s := openShop(harness.Private(t))
	backups := s.Kind("Backup", harness.NotOptedIn())
	// Whatever goes was then deleted by Sexton.
	s.Plane.StopControllerManager()
	// As the webhook would leave them, which is cheaper without it.
	owners := s.createMany(t, 400, func(i int) *harness.Object {
		return s.memcached.New(s.namespace, fmt.Sprint("cache-", i), harness.Finalizer(v1alpha1.Finalizer))
	})
	s.createMany(t, 2*len(owners), func(i int) *harness.Object {
		return harness.ConfigMap(s.namespace, fmt.Sprint("settings-", i), harness.OwnedBy(owners[i/2]))
	})
	unwatched := s.createMany(t, 40, func(i int) *harness.Object {
		if i%2 == 0 {
			return backups.New(s.namespace, fmt.Sprint("backup-", i), harness.OwnedBy(owners[10*i]))
		}
		return harness.Build(&corev1.LimitRange{}, s.namespace, fmt.Sprint("limits-", i), harness.OwnedBy(owners[10*i]))
	})
	bystander := s.Create(backups.New(s.namespace, "bystander"))
	s.startSexton()

	s.Delete(s.memcached.CRD)

	s.AwaitGone(s.memcached.CRD)
	s.AwaitGone(unwatched...)
	s.Eventually("no ConfigMap of an owner is left", func() bool {
		for _, configMap := range s.List(harness.ConfigMap(s.namespace, "")) {
			if len(configMap.GetOwnerReferences()) > 0 {
				return false
			}
		}
		return true
	})
	s.Untouched(bystander)
}

// Audit mode lists every dependent in the record, and spares the test their deletion.
func TestOwnerWithTenThousandDependentsGetsARecord(t *testing.T) {
	const dependents = 10_000
	s := openShop(harness.Private(t), harness.Set("mode", "audit"))
	s.Plane.StopControllerManager()
	cache := s.finalizedOwner("cache")
	s.createMany(t, dependents, func(i int) *harness.Object {
		return harness.ConfigMap(s.namespace, fmt.Sprintf("shard-%0200d", i), harness.OwnedBy(cache))
	})
	s.startSexton()

	s.Delete(cache)

	record := s.AwaitRecord(cache, "counts every dependent", func(record *v1alpha1.Cleanup) bool {
		return record.Status.Totals.Left == dependents
	})
	if listed := len(record.Status.Dependents); listed == 0 || listed == dependents {
		t.Errorf("the record lists %d dependents, want a list that is cut short", listed)
	}
}

func TestNamespaceGoesAfterItsOverwhelmedOperatorIsUninstalled(t *testing.T) {
	const (
		pairs     = 100
		patience  = 10 * time.Second
		finalizer = "cloud.example.com/deprovision"
	)
	env := harness.Private(t)
	env.Sexton.Start()
	team := env.Namespace("team")
	operator := env.Operator(env.PlainNamespace("ops"), "cloud-operator")
	kind := func(name string, options ...harness.KindOption) *harness.Kind {
		return env.Kind(name, append(options, harness.InGroup("cloud.example.com"), harness.Declare(operator),
			releaseAfter(patience.String()), releaseAfterGone("4s"))...)
	}
	serviceKind := kind("Service")
	bindingKind := kind("Binding", harness.Set("owned-by", serviceKind.Name+"=.spec.serviceName"))

	var services, bindings []*harness.Object
	for i := range pairs {
		name := fmt.Sprintf("db-%03d", i)
		service := operator.AddFinalizer(env.Create(serviceKind.New(team, name)), finalizer)
		services = append(services, operator.SetStatus(service, map[string]any{"instanceID": "crn:" + name}))
		binding := env.Create(bindingKind.New(team, name, harness.Field("spec.serviceName", name)))
		expectReferenceLink(t, binding, service)
		bindings = append(bindings, operator.AddFinalizer(binding, finalizer))
	}

	// The operator is slow: it finishes one deletion of each kind a second.
	env.Delete(harness.Namespace(team))
	second := time.NewTicker(time.Second)
	defer second.Stop()
	finishOne := func(backlog []*harness.Object) []*harness.Object {
		if !harness.Terminating(env.Get(backlog[0])) {
			return backlog
		}
		operator.RemoveFinalizer(backlog[0], finalizer)
		return backlog[1:]
	}
	work := func(seconds int) {
		for goal := len(services) - seconds; len(services) > goal; <-second.C {
			services, bindings = finishOne(services), finishOne(bindings)
		}
	}
	work(int(patience.Seconds()) + 5)
	env.Configure(serviceKind, "release-after", "")
	env.Configure(bindingKind, "release-after", "")
	work(2)

	operator.CrashLoop()
	env.AwaitRecord(services[0], "shows the operator as Down", func(record *v1alpha1.Cleanup) bool {
		return harness.FinalizerIn(record, finalizer).OperatorState == v1alpha1.OperatorDown
	})
	if released := env.Metrics().Sum("sexton_finalizers_released_total"); released > 0 {
		t.Fatalf("%v finalizers were released before any deadline", released)
	}

	operator.Uninstall()
	env.AwaitGone(harness.Namespace(team))

	env.AwaitMetric(float64(len(services)+len(bindings)), "sexton_finalizers_released_total", "operator_state", "Gone")
	records := map[string]*v1alpha1.Cleanup{}
	for _, record := range env.Records(serviceKind) {
		records[record.Spec.Owner.Name] = &record
	}
	for _, service := range services {
		record := records[service.GetName()]
		if record == nil {
			t.Fatalf("%s has no record", harness.Describe(service))
		}
		expectMention(t, "the record's manifest", env.Manifest(record), "crn:"+service.GetName())
	}
}
