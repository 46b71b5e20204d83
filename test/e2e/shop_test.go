package e2e

import (
	"slices"
	"strings"
	"testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// memcachedFinalizer is the one that a memcachedShop's operator adds.
const memcachedFinalizer = "cache.example.com/cleanup"

// memcachedShop is the usual setting: a namespace and a kind in enforce mode, and
// the kind's declared operator, running elsewhere.
type memcachedShop struct {
	*harness.Env
	namespace string
	operator  *harness.Operator
	memcached *harness.Kind
}

func openShop(env *harness.Env, options ...harness.KindOption) memcachedShop {
	s := memcachedShop{Env: env, namespace: env.Namespace("shop")}
	s.operator = env.Operator(env.PlainNamespace("ops"), "memcached-operator")
	s.memcached = env.Kind("Memcached", append([]harness.KindOption{harness.Declare(s.operator)}, options...)...)
	return s
}

// openPlainShop has no operator, and neither its namespace nor its kind is opted in.
func openPlainShop(env *harness.Env, options ...harness.KindOption) memcachedShop {
	s := memcachedShop{Env: env, namespace: env.PlainNamespace("shop")}
	s.memcached = env.Kind("Memcached", append(options, harness.NotOptedIn())...)
	return s
}

// startSexton is for a shop on a private control plane, whose CRD opts in.
func (s memcachedShop) startSexton(flags ...string) {
	s.Sexton.Start(flags...)
	s.AwaitKind(s.memcached)
}

func (s memcachedShop) owner(name string, edits ...harness.Edit) *harness.Object {
	return s.Create(s.memcached.New(s.namespace, name, edits...))
}

// finalizedOwner has the operator's finalizer too.
func (s memcachedShop) finalizedOwner(name string, edits ...harness.Edit) *harness.Object {
	return s.operator.AddFinalizer(s.owner(name, edits...), memcachedFinalizer)
}

// child is a ConfigMap that the operator creates.
func (s memcachedShop) child(name string, edits ...harness.Edit) *harness.Object {
	return s.operator.Create(harness.ConfigMap(s.namespace, name, edits...))
}

// Settings that many tests share.
var (
	releaseAtOnce  = releaseAfter("1s")
	childrenByName = harness.Set("dependent-names", "{name}-*")
	// With briefHold, a namespace waits for its operator as usual, and then takes it along.
	briefHold = harness.Set("teardown-timeout", "2s")
	// With unordered, a namespace takes the operator and its rights along, finished or not.
	unordered = harness.Set("order-teardown", "false")
	// With label links Kubernetes' collector can do nothing, so what goes was deleted by Sexton.
	labelLinksOnly = harness.Set("inject-owner-references", "false")
)

func releaseAfter(wait string) harness.KindOption { return harness.Set("release-after", wait) }

func releaseAfterDown(wait string) harness.KindOption { return harness.Set("release-after-down", wait) }

func releaseAfterGone(wait string) harness.KindOption { return harness.Set("release-after-gone", wait) }

// A condition is what a test awaits of an object.
type condition = func(*harness.Object) bool

func linkedTo(owner *harness.Object) condition {
	return func(o *harness.Object) bool { return harness.Linked(o, owner) }
}

func referencing(owner *harness.Object) condition {
	return func(o *harness.Object) bool { return harness.References(o, owner) }
}

func not(holds condition) condition {
	return func(o *harness.Object) bool { return !holds(o) }
}

func hasOperatorFinalizer(owner *harness.Object) bool {
	return slices.Contains(owner.GetFinalizers(), memcachedFinalizer)
}

// staysStuck checks that the owner keeps the operator's finalizer, also past the test's short deadlines.
func (s memcachedShop) staysStuck(owner *harness.Object) {
	s.Stays("the operator's finalizer is on "+harness.Describe(owner), func() bool {
		return hasOperatorFinalizer(s.Get(owner))
	})
}

func (s memcachedShop) awaitOperatorState(owner *harness.Object, state v1alpha1.OperatorState) *v1alpha1.Cleanup {
	return s.AwaitRecord(owner, "shows the operator as "+string(state), func(record *v1alpha1.Cleanup) bool {
		return harness.FinalizerIn(record, memcachedFinalizer).OperatorState == state
	})
}

// freeOfSexton tells whether an object has no finalizer, link or reference that Sexton could have added.
func freeOfSexton(object *harness.Object) bool {
	for key := range object.GetLabels() {
		if strings.HasPrefix(key, v1alpha1.Prefix) {
			return false
		}
	}
	return !harness.Held(object) && len(object.GetOwnerReferences()) == 0
}

func expectFreeOfSexton(t *testing.T, objects ...*harness.Object) {
	t.Helper()
	for _, object := range objects {
		if !freeOfSexton(object) {
			t.Errorf("Sexton has marked %s: %v", harness.Describe(object), object.Object["metadata"])
		}
	}
}

func expectReferenceLink(t *testing.T, dependent, owner *harness.Object) {
	t.Helper()
	if !harness.Linked(dependent, owner) || !harness.References(dependent, owner) {
		t.Errorf("%s lacks the label or the reference for its owner: %v",
			harness.Describe(dependent), dependent.Object["metadata"])
	}
}

func expectLabelLink(t *testing.T, dependent, owner *harness.Object) {
	t.Helper()
	if !harness.Linked(dependent, owner) || len(dependent.GetOwnerReferences()) > 0 {
		t.Errorf("%s is not linked by label alone: %v", harness.Describe(dependent), dependent.Object["metadata"])
	}
}

func expectMention(t *testing.T, where, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%s does not mention %q: %s", where, word, text)
		}
	}
}
