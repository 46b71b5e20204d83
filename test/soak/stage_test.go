package soak

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/operator"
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

// stage is what the histories of a batch share.
type stage struct {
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

func newStage(t *testing.T, env *harness.Env) *stage {
	s := &stage{Env: env, t: t, proxy: interpose(t, env), annex: env.Namespace("annex"), kinds: map[string]*harness.Kind{}, now: model.Usual}
	s.plugin = harness.Binary(t, "kubectl-sexton")
	for i := range model.Usual.Operators {
		operator := env.Operator(env.PlainNamespace("ops-"+strconv.Itoa(i)), "cache-operator")
		operator.Grant("", harness.Rights("scheduling.k8s.io", "priorityclasses"))
		s.operators = append(s.operators, operator)
	}
	for _, kind := range model.Kinds {
		options := []harness.KindOption{
			harness.Declare(s.operators[kind.Operator]),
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
		s.kinds[kind.Name] = env.Kind(kind.Name, options...)
	}
	s.parts = env.Kind(string(model.Part), harness.NotOptedIn())
	for _, operator := range s.operators {
		operator.Grant("", s.parts.Rights())
	}
	env.AwaitCollector(append(slices.Collect(maps.Values(s.kinds)), s.parts)...)
	s.createSamples()
	return s
}

func (s *stage) createSamples() {
	s.samples = map[string]*harness.Object{}
	outside := s.PlainNamespace("samples")
	for _, kind := range model.Kinds {
		sample := s.kinds[kind.Name].New(outside, "sample")
		if kind.Habit == model.AddsBehindOnceUpgraded {
			sample = s.kinds[kind.Name].New(s.annex, "sample", harness.Finalizer(v1alpha1.Finalizer))
		}
		s.samples[kind.Name] = s.Create(sample)
	}
	s.finalizeSamples()
}

// finalizeSamples returns once Sexton knows, so that no later move races with the change.
func (s *stage) finalizeSamples() {
	for _, kind := range model.Kinds {
		if sample := s.samples[kind.Name]; s.now.Finalizes(kind) && !slices.Contains(sample.GetFinalizers(), operatorFinalizer) {
			s.samples[kind.Name] = s.operators[kind.Operator].AddFinalizer(sample, operatorFinalizer)
		}
	}
	s.CatchUp()
}

func ownerLabel(kind model.Kind) string { return "cache.example.com/" + strings.ToLower(kind.Name) }

func (s *stage) startSexton() {
	s.Sexton.Start(unthrottled)
	s.awaitKinds()
}

func (s *stage) awaitKinds() {
	for name, kind := range s.kinds {
		if name != s.now.OptedOut {
			s.AwaitKind(kind)
			continue
		}
		s.Eventually("the workers of "+kind.Name+" have stopped", func() bool { return !s.Metrics().Has("sexton_kind_workers", "kind", kind.Name) })
	}
}

// arrange brings about the conditions of a round. Their order keeps Sexton from
// acting on a mixture of the old ones and the new.
func (s *stage) arrange(next model.Conditions) {
	before := s.now
	s.now = next
	if next.Sexton == model.Stopped {
		s.Sexton.Kill()
	}
	if next.OptedOut != before.OptedOut && next.OptedOut != "" {
		s.Configure(s.kinds[next.OptedOut], "mode", "")
	}
	if next.Swapped != before.Swapped {
		s.swapExtraDependents()
	}
	if next.Upgraded != before.Upgraded {
		s.finalizeSamples()
	}
	for i, health := range next.Operators {
		s.changeHealth(s.operators[i], before.Operators[i], health)
	}
	if next.OptedOut != before.OptedOut && before.OptedOut != "" {
		s.Configure(s.kinds[before.OptedOut], "mode", string(v1alpha1.ModeEnforce))
	}
	switch {
	case next.Sexton == model.Stopped:
	case !s.Sexton.Running():
		if before.Sexton != model.Stopped {
			s.t.Fatal("Sexton has ended by itself")
		}
		s.startSexton()
	case next.OptedOut != before.OptedOut:
		s.awaitKinds()
	}
}

// swapExtraDependents returns once Sexton knows, so that no later move races with the change.
func (s *stage) swapExtraDependents() {
	for _, kind := range model.Kinds {
		value := ""
		if s.now.Wide(kind) {
			value = extraDependents
		}
		s.Configure(s.kinds[kind.Name], "extra-dependents", value)
	}
	s.CatchUp()
}

func (s *stage) deleteCRD(kind string) {
	s.RemoveFinalizer(s.samples[kind], operatorFinalizer)
	s.closedAt = time.Now()
	s.Delete(s.kinds[kind].CRD)
}

func (s *stage) changeHealth(operator *harness.Operator, from, to model.Health) {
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
