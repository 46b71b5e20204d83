// Package harness runs the real sexton program against a real control plane,
// for tests, benchmarks and the demo. Sexton is a black box here: it runs as its
// own ServiceAccount, with the RBAC and the admission policy that ship.
//
// A test reads like this:
//
//	func TestDeadOperatorsFinalizerIsReleased(t *testing.T) {
//		env := harness.Shared(t)
//		shop := env.Namespace("shop")
//		operator := env.Operator(env.PlainNamespace("ops"), "memcached-operator")
//		memcached := env.Kind("Memcached", harness.Declare(operator),
//			harness.Set("dependent-names", "{name}-*"), harness.Set("release-after-gone", "2s"))
//
//		cache := env.Create(memcached.New(shop, "cache"))
//		operator.AddFinalizer(cache, "cache.example.com/cleanup")
//		config := operator.Create(harness.ConfigMap(shop, "cache-config"))
//		operator.Uninstall()
//		env.Delete(cache)
//
//		env.AwaitGone(cache, config)
//		if record := env.AwaitPhase(cache, v1alpha1.PhaseFinished); record.Status.Totals.Released != 1 {
//			t.Errorf("the record does not show the release: %+v", record.Status)
//		}
//	}
//
// Helpers fail the test themselves, and Sexton's log is shown when they do.
// For a call that may fail, or a typed object, use [Client.API].
//
// There are four ways to get an [Env]:
//
//   - [Shared] is cheap, and the first choice. Namespaces and API groups get a
//     unique part, so always use the names that the helpers return.
//   - [Interruptible] is nearly as cheap, and allows [Env.WhileSextonIsDown].
//   - [Private] is a control plane for this test alone, with Sexton not yet
//     started. It is an earlier test's, reset, and few run at once. Use it to stop Sexton, give it
//     flags, count its requests, or break something cluster-wide, such as discovery.
//   - [New] is the same outside of a parallel test, as under [Run] in a program.
//
// To check that something does not happen, use [Env.Survive], [Env.Untouched] or
// [Env.Stays]. They wait until Sexton has caught up ([Env.CatchUp]), so they
// cannot pass because it is slow.
//
// Kubernetes' garbage collector ignores a new kind for up to 30 seconds. A test
// that relies on it (orphan and foreground deletion do) calls [Env.AwaitCollector].
// That is quick for a plain kind named Memcached, whose CRD is made in advance.
//
// The webhooks have the chart's timeout. A failed test says so if one ran out of time.
package harness
