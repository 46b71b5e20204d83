package soak

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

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
	// teardownTimeout lets no hold run out, however slow the machine is.
	teardownTimeout = "1h"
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
	env.AddExtraResource("scheduling.k8s.io", "priorityclasses")
	e.proxy.missingFor = missingFor
	e.plugin = harness.Binary(t, "kubectl-sexton")
	for i := range model.Usual.Operators {
		operator := env.Operator(env.PlainNamespace("ops-"+strconv.Itoa(i)), "cache-operator")
		operator.Grant("", harness.Rights("scheduling.k8s.io", "priorityclasses"))
		e.operators = append(e.operators, operator)
	}
	for _, kind := range model.Kinds {
		options := []harness.KindOption{
			harness.Set("inject-finalizer", string(kind.Inject)),
			harness.Set("inject-owner-references", strconv.FormatBool(!kind.LabelsOnly)),
			harness.Set("protect-finalizers", protectedFinalizer),
			harness.Set("release-after-gone", deadline.String()),
			harness.Set("release-after-down", deadline.String()),
			harness.Set("needs", string(kind.Needs)),
			harness.Set("teardown-timeout", teardownTimeout),
			// A paused owner waits this long in every round.
			harness.Set("collect-timeout", "6s"),
		}
		if operator := e.operators[kind.Operator]; kind.Undeclared {
			options = append(options, harness.ManagedBy(operator))
		} else {
			options = append(options, harness.Declare(operator), harness.Set("owner-label", ownerLabel(kind)))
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
		// This owner is older than the opt-in, and Sexton must learn the operator from it alone.
		if kind.Undeclared {
			sample.SetNamespace(e.annex)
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

// awaitMemory waits until Sexton has learned the undeclared operators from the samples, before any is uninstalled.
func (e *batchEnv) awaitMemory() {
	for _, kind := range model.Kinds {
		if kind.Undeclared {
			awaitRemembered(e.Env, e.operators[kind.Operator], e.kinds[kind.Name].Name)
		}
	}
}

// awaitUninstallsNoted keeps a crash in the next round from making Sexton miss when an operator went.
func (e *batchEnv) awaitUninstallsNoted(round model.Round) {
	for i, health := range round.Operators {
		if health == model.Uninstalled && !round.Closing {
			awaitRemembered(e.Env, e.operators[i], `"gone":true`)
		}
	}
}

// awaitPodNoted keeps the next restore from stopping a pod that Sexton has not seen.
// Sexton would rightly be in doubt about who made that pod's writes.
func (e *batchEnv) awaitPodNoted(operator *harness.Operator) {
	started := operator.Pod.GetCreationTimestamp().Time
	e.Eventually("Sexton has seen the new pod of "+operator.ID(), func() bool {
		var known struct {
			HasPods  bool      `json:"hasPods"`
			RanUntil time.Time `json:"ranUntil"`
		}
		stored := remembered(e.Env, operator)
		if stored == "" || !e.Sexton.Running() {
			return true
		}
		if err := json.Unmarshal([]byte(stored), &known); err != nil {
			e.t.Errorf("what Sexton remembers of %s: %v", operator.ID(), err)
			return true
		}
		return known.RanUntil.IsZero() || known.HasPods && !known.RanUntil.Before(started)
	})
}

// awaitRemembered waits until what Sexton remembers of an operator has some text.
func awaitRemembered(e *harness.Env, operator *harness.Operator, text string) {
	e.Eventually("Sexton remembers "+operator.ID()+" with "+text, func() bool {
		return strings.Contains(remembered(e, operator), text)
	})
}

// remembered is what Sexton's Lease for an operator says, or empty if there is none.
func remembered(e *harness.Env, operator *harness.Operator) string {
	for _, lease := range e.List(harness.Build(&coordinationv1.Lease{}, harness.SystemNamespace, "")) {
		stored := lease.GetAnnotations()[v1alpha1.RememberedKey]
		if strings.Contains(stored, strconv.Quote(operator.ID())) {
			return stored
		}
	}
	return ""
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
