package soak

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
	"sexton.dev/sexton/test/soak/model"
)

const (
	operatorFinalizer  = "cache.example.com/cleanup"
	protectedFinalizer = "cache.example.com/data"
	// deadline is shorter than harness.Quiet, so a wrong release shows within its round.
	deadline = 2 * time.Second
	// unthrottled keeps the limit on releases from setting the pace of hundreds of owners.
	unthrottled = "--max-releases-per-minute=60000"
	// extraDependents is the setting of a wide kind.
	extraDependents = "pvc, secrets, priorityclasses"
)

// batchEnv is what the histories of a batch share.
type batchEnv struct {
	*harness.Env
	t         *testing.T
	proxy     *proxy
	annex     string
	plugin    string
	operators []*harness.Operator
	// stopping is held by a restore, which stops an operator, and shared by all other moves.
	stopping sync.RWMutex
	kinds    map[string]*harness.Kind
	// parts is the kind of model.Part.
	parts *harness.Kind
	// samples show each kind's model.Habit.
	samples map[string]*harness.Object
	now     model.Conditions
	// closedAt is no later than the deletion of the CRD and of any namespace. Until then it is zero.
	closedAt time.Time
	// seen is the latest look at the cluster.
	seen view
}

func newBatchEnv(t *testing.T, env *harness.Env) *batchEnv {
	e := &batchEnv{
		Env:   env,
		t:     t,
		proxy: startProxy(t, env),
		annex: env.Namespace("annex"),
		kinds: map[string]*harness.Kind{},
		now:   model.Usual,
	}
	e.plugin = harness.Binary(t, "kubectl-sexton")
	for i := range model.Usual.Operators {
		operator := env.Operator(env.PlainNamespace("ops-"+strconv.Itoa(i)), "cache-operator")
		operator.Grant("", harness.Rights("scheduling.k8s.io", "priorityclasses"))
		e.operators = append(e.operators, operator)
	}
	for _, kind := range model.Kinds {
		options := []harness.KindOption{
			harness.Declare(e.operators[kind.Operator]),
			harness.Set("owner-label", ownerLabel(kind)),
			harness.Set("inject-finalizer", string(kind.Inject)),
			harness.Set("inject-owner-references", strconv.FormatBool(!kind.LabelsOnly)),
			harness.Set("protect-finalizers", protectedFinalizer),
			harness.Set("release-after-gone", deadline.String()),
			harness.Set("release-after-down", deadline.String()),
			harness.Set("needs", "secrets=."+credentialsField),
			// No hold may run out, however slow the machine is.
			harness.Set("teardown-timeout", "1h"),
			// A paused owner waits this long in every round.
			harness.Set("collect-timeout", "6s"),
		}
		if kind.Wide {
			options = append(options, harness.Set("extra-dependents", extraDependents))
		}
		if kind.KeepIf {
			options = append(options, harness.Set("keep-if", "self."+keepField))
		}
		if model.Usual.Operators[kind.Operator] == model.Failing {
			options = append(options, harness.Set("release-after", deadline.String()))
		}
		e.kinds[kind.Name] = env.Kind(kind.Name, options...)
	}
	e.parts = env.Kind(string(model.Part), harness.NotOptedIn())
	for _, operator := range e.operators {
		operator.Grant("", e.parts.Rights())
	}
	env.AwaitCollector(append(slices.Collect(maps.Values(e.kinds)), e.parts)...)
	e.createSamples()
	return e
}

func (e *batchEnv) createSamples() {
	e.samples = map[string]*harness.Object{}
	outside := e.PlainNamespace("samples")
	for _, kind := range model.Kinds {
		sample := e.kinds[kind.Name].New(outside, "sample")
		if kind.Habit == model.AddsBehindOnceUpgraded {
			sample = e.kinds[kind.Name].New(e.annex, "sample", harness.Finalizer(v1alpha1.Finalizer))
		}
		e.samples[kind.Name] = e.Create(sample)
	}
	e.finalizeSamples()
}

// finalizeSamples returns once Sexton knows, so that no later move races with the change.
func (e *batchEnv) finalizeSamples() {
	for _, kind := range model.Kinds {
		sample := e.samples[kind.Name]
		if e.now.Finalizes(kind) && !slices.Contains(sample.GetFinalizers(), operatorFinalizer) {
			e.samples[kind.Name] = e.operators[kind.Operator].AddFinalizer(sample, operatorFinalizer)
		}
	}
	e.CatchUp()
}

func ownerLabel(kind model.Kind) string { return "cache.example.com/" + strings.ToLower(kind.Name) }

func (e *batchEnv) startSexton() {
	e.Sexton.Start(unthrottled)
	e.awaitKinds()
}

func (e *batchEnv) awaitKinds() {
	for name, kind := range e.kinds {
		if name != e.now.OptedOut {
			e.AwaitKind(kind)
			continue
		}
		e.Eventually("the workers of "+kind.Name+" have stopped", func() bool {
			return !e.Metrics().Has("sexton_kind_workers", "kind", kind.Name)
		})
	}
}

// arrange brings about the conditions of a round. Their order keeps Sexton from
// acting on a mixture of the old ones and the new.
func (e *batchEnv) arrange(next model.Conditions) {
	before := e.now
	e.now = next
	if next.Sexton == model.Stopped {
		e.Sexton.Kill()
	}
	if next.OptedOut != before.OptedOut && next.OptedOut != "" {
		e.Configure(e.kinds[next.OptedOut], "mode", "")
	}
	if next.Swapped != before.Swapped {
		e.swapExtraDependents()
	}
	if next.Upgraded != before.Upgraded {
		e.finalizeSamples()
	}
	for i, health := range next.Operators {
		e.changeHealth(e.operators[i], before.Operators[i], health)
	}
	if next.OptedOut != before.OptedOut && before.OptedOut != "" {
		e.Configure(e.kinds[before.OptedOut], "mode", string(v1alpha1.ModeEnforce))
	}
	switch {
	case next.Sexton == model.Stopped:
	case !e.Sexton.Running():
		if before.Sexton != model.Stopped {
			e.t.Fatal("Sexton has ended by itself")
		}
		e.startSexton()
	case next.OptedOut != before.OptedOut:
		e.awaitKinds()
	}
}

// swapExtraDependents returns once Sexton knows, so that no later move races with the change.
func (e *batchEnv) swapExtraDependents() {
	for _, kind := range model.Kinds {
		value := ""
		if e.now.Wide(kind) {
			value = extraDependents
		}
		e.Configure(e.kinds[kind.Name], "extra-dependents", value)
	}
	e.CatchUp()
}

func (e *batchEnv) deleteCRD(kind string) {
	e.RemoveFinalizer(e.samples[kind], operatorFinalizer)
	e.closedAt = time.Now()
	e.Delete(e.kinds[kind].CRD)
}

func (e *batchEnv) changeHealth(operator *harness.Operator, from, to model.Health) {
	if from == to {
		return
	}
	if from == model.Uninstalled {
		*operator = *operator.Deploy()
	}
	switch to {
	case model.Uninstalled:
		operator.Undeploy()
	case model.CrashLooping:
		operator.CrashLoop()
	case model.Healthy, model.Failing:
		operator.Ready(0, time.Now())
	}
}

// A cloud has the make-believe databases of one history. Unlike a [harness.Cloud]
// it has no operator at work in the background: each clean-up is a move, so the
// seed decides how long Sexton must hold things for it, and the machine does not.
type cloud struct {
	// account is what every clean-up reads. It is in the history's namespace, and no setting names it.
	account   *harness.Object
	databases map[string]bool
}

func newCloud(env *harness.Env, namespace string) *cloud {
	return &cloud{account: env.Create(harness.ConfigMap(namespace, "cloud-account")), databases: map[string]bool{}}
}

func (c *cloud) provision(owner *harness.Object) {
	if id := fieldOf(owner, databaseField); id != "" {
		c.databases[id] = true
	}
}

// cleanUp knows only what the owner says, so a restored one must have brought its IDs along.
func (c *cloud) cleanUp(ctx context.Context, operator client.Client, owner *harness.Object) error {
	id := fieldOf(owner, databaseField)
	needed := []*harness.Object{c.account.DeepCopy()}
	if name := fieldOf(owner, credentialsField); name != "" {
		needed = append(needed, harness.Secret(owner.GetNamespace(), name))
	}
	for _, object := range needed {
		if err := operator.Get(ctx, client.ObjectKeyFromObject(object), object); err != nil {
			return fmt.Errorf("leak: deleting the database %q: %w", id, err)
		}
	}
	delete(c.databases, id)
	return nil
}

func fieldOf(object *harness.Object, path string) string {
	value, _, _ := unstructured.NestedString(object.Object, strings.Split(path, ".")...)
	return value
}
