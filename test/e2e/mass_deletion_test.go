package e2e

import (
	"fmt"
	"testing"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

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
			harness.Set("release-after", patience.String()), harness.Set("release-after-gone", "4s"))...)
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
