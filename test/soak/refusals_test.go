package soak

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
	"sexton.dev/sexton/test/soak/model"
)

// This file tries to delete what the histories' clean-ups need.

// checkRefusals tries, as dry runs, the deletions that the guard and the holds decide.
func (b *batch) checkRefusals(round model.Round) {
	settle(0, func() map[*history]verdict {
		verdicts := map[*history]verdict{}
		for _, h := range b.passing() {
			verdicts[h] = h.judgeRefusals()
		}
		return verdicts
	}, (*history).fail)

	settle(0, func() map[model.Round]verdict {
		return map[model.Round]verdict{round: b.judgeSharedRefusals(round)}
	}, func(_ model.Round, complaints string) { b.t.Errorf("after the round %q: %s", round, complaints) })
}

func (h *history) judgeRefusals() (v verdict) {
	if h.Holding() {
		judgeHold(h.t.Context(), &v, h.API, h.namespace)
	}
	for _, c := range h.Credentials {
		// While all of its owners live or have gone, the guard has no reason to look at an account.
		inUse := func(o *model.Owner) bool { return o.Credentials == c && o.Life == model.Terminating }
		if c.Resource() == model.ServiceAccount && c.Life == model.Living && slices.ContainsFunc(h.Owners, inUse) {
			h.judgeAnswer(&v, h.credentials[c], h.AnswerOnCredentials(c), deadlinePattern)
		}
	}
	return v
}

// judgeSharedRefusals is about the operators and the doomed CRD.
func (b *batch) judgeSharedRefusals(round model.Round) (v verdict) {
	for i, operator := range b.operators {
		answer := b.answer(func(w *model.World) model.Answer { return w.AnswerOnOperator(i) })
		// The first of its grants are a role and its binding, whose job no other does.
		parts := []*harness.Object{operator.ServiceAccount, operator.Grants[0], operator.Grants[1]}
		if round.Operators[i] != model.Uninstalled {
			parts = append(parts, operator.Deployment)
		}
		for _, part := range parts {
			b.judgeAnswer(&v, part, answer, deadlinePattern)
		}
	}
	// The samples have finalizers too, so the histories can only show that a refusal is due.
	if !round.Closing && b.answerOnCRD(round.Doomed) == model.Refused {
		b.judgeAnswer(&v, b.kinds[round.Doomed].CRD, model.Refused)
	}
	return v
}

// answer is the greatest of the histories' answers. Nothing is known of one that has failed.
func (b *batch) answer(of func(*model.World) model.Answer) (answer model.Answer) {
	for _, h := range b.histories {
		if h.failed {
			answer = max(answer, model.Either)
		} else {
			answer = max(answer, of(h.World))
		}
	}
	return answer
}

func (b *batch) answerOnCRD(kind string) model.Answer {
	return b.answer(func(w *model.World) model.Answer { return w.AnswerOnCRD(kind) })
}

var (
	deadlinePattern    = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ`)
	wayOutPattern      = regexp.MustCompile(regexp.QuoteMeta(v1alpha1.AllowDeleteKey))
	holdsWayOutPattern = regexp.MustCompile(regexp.QuoteMeta(v1alpha1.TeardownTimeoutKey))
	holdPattern        = regexp.MustCompile(`Sexton holds`)
	crdPattern         = regexp.MustCompile(`\w+\.cache\.example\.com`)
)

// judgeAnswer only awaits the answer, since the guard learns of a change a moment later.
// A refusal must name the way out, and whatever else the patterns ask for.
func (e *batchEnv) judgeAnswer(v *verdict, object *harness.Object, want model.Answer, patterns ...*regexp.Regexp) {
	if want == model.Either {
		return
	}
	err := e.API.Delete(e.t.Context(), object.DeepCopy(), client.DryRunAll)
	if want == model.Passes {
		v.await(err == nil, "no clean-up needs %s, but deleting it fails: %v", harness.Describe(object), err)
		return
	}
	v.await(err != nil, "a clean-up needs %s, but its deletion is not refused", harness.Describe(object))
	v.requireWords(err, append(patterns, wayOutPattern)...)
}

// judgeHold does what Kubernetes' next pass over a held namespace will, which may be a minute away.
func judgeHold(ctx context.Context, v *verdict, api client.Client, namespace string) {
	err := api.DeleteAllOf(ctx, &corev1.ConfigMap{}, client.InNamespace(namespace), client.DryRunAll)
	v.forbid(err == nil, "leak: a clean-up is pending, but nothing keeps Kubernetes from emptying the namespace")
	v.requireWords(err, holdPattern, deadlinePattern, holdsWayOutPattern)
	// A replica that has just started refuses before it has read the owners.
	v.await(err == nil || crdPattern.MatchString(err.Error()), "this refusal names no CRD: %v", err)
}

func (v *verdict) requireWords(refusal error, patterns ...*regexp.Regexp) {
	for _, pattern := range patterns {
		v.forbid(refusal != nil && !pattern.MatchString(refusal.Error()), "this refusal lacks %s: %v", pattern, refusal)
	}
}

// deleteCRD goes on as a person who means it, and takes the way out if Sexton refuses.
func (b *batch) deleteCRD(kind string) {
	crd := b.kinds[kind].CRD
	b.RemoveFinalizer(b.samples[kind], operatorFinalizer)
	settle(0, func() map[string]verdict {
		var v verdict
		b.judgeAnswer(&v, crd, b.answerOnCRD(kind))
		return map[string]verdict{kind: v}
	}, func(_, complaints string) { b.t.Errorf("without the sample's finalizer: %s", complaints) })
	b.closedAt = time.Now()
	b.DeleteAnyway(crd)
}

// mistype returns once Sexton knows of the bad settings, so that none of its releases races with them.
func (b *batch) mistype(place model.Typo) {
	for _, kind := range b.kinds {
		if place == model.TypoOnCRDs {
			b.mistyped = append(b.mistyped, kind.CRD)
		}
	}
	for _, h := range b.passing() {
		if place == model.TypoOnNamespaces && h.Mistypes() {
			b.mistyped = append(b.mistyped, harness.Namespace(h.namespace))
		}
	}
	b.setTeardownTimeout("30 min")
}

func (b *batch) correctTypos() {
	b.setTeardownTimeout(teardownTimeout)
	b.mistyped = nil
}

func (b *batch) setTeardownTimeout(value string) {
	if len(b.mistyped) == 0 {
		return
	}
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %q}}}`, v1alpha1.TeardownTimeoutKey, value)
	for _, object := range b.mistyped {
		// The doomed CRD may have gone.
		err := b.API.Patch(b.t.Context(), object.DeepCopy(), client.RawPatch(types.MergePatchType, patch))
		if client.IgnoreNotFound(err) != nil {
			b.t.Fatalf("setting teardown-timeout on %s: %v", harness.Describe(object), err)
		}
	}
	b.CatchUp()
}
