package e2e

import (
	"context"
	"regexp"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// guardsAnswer is the refusal and the warnings that a dry run of a delete draws.
func guardsAnswer(t *testing.T, c *harness.Client, object *harness.Object) (refusal, warnings string) {
	t.Helper()
	c.Warnings()
	if err := c.API.Delete(t.Context(), object.DeepCopy(), client.DryRunAll); err != nil {
		refusal = err.Error()
	}
	return refusal, strings.Join(c.Warnings(), "\n")
}

// awaitGuard waits until deleting a part of an operator is refused, or until it only draws a warning.
func awaitGuard(t *testing.T, env *harness.Env, part *harness.Object, refuses bool) (text string) {
	t.Helper()
	env.Eventually("the guard answers the deletion of "+harness.Describe(part), func() bool {
		refusal, warnings := guardsAnswer(t, env.Client, part)
		text = refusal + warnings
		return strings.Contains(text, "is part of the operator") && refuses == (refusal != "")
	})
	return text
}

func awaitWarning(t *testing.T, env *harness.Env, part *harness.Object) {
	t.Helper()
	awaitGuard(t, env, part, false)
}

// awaitRefusal waits until Sexton refuses to let a person delete the object.
func awaitRefusal(t *testing.T, env *harness.Env, object *harness.Object) (refusal string) {
	t.Helper()
	env.Eventually("the deletion of "+harness.Describe(object)+" is refused", func() bool {
		refusal, _ = guardsAnswer(t, env.Client, object)
		return strings.Contains(refusal, v1alpha1.AllowDeleteKey)
	})
	return refusal
}

func (s memcachedShop) expectUnguarded(t *testing.T, c *harness.Client, objects ...*harness.Object) {
	t.Helper()
	for _, object := range objects {
		objection := informedObjection(s.Env, func() string {
			refusal, warnings := guardsAnswer(t, c, object)
			return refusal + warnings
		})
		if objection != "" {
			t.Errorf("deleting %s draws: %s", harness.Describe(object), objection)
		}
	}
}

// informedObjection returns what a delete draws while Sexton's reads succeed. If they run out of time,
// Sexton cannot see that the delete is safe, and rightly objects. Only then is the delete sent again.
func informedObjection(env *harness.Env, send func() string) (objection string) {
	failedReads := func() int { return strings.Count(env.Sexton.Log(), "Judging a delete by the caches alone") }
	env.Eventually("the guard has all that it reads", func() bool {
		before := failedReads()
		objection = send()
		return objection == "" || failedReads() == before
	})
	return objection
}

var timestamp = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ`)

// deadlineIn returns the zero time if Sexton's part of a refusal names none.
func deadlineIn(refusal string) time.Time {
	_, words, _ := strings.Cut(refusal, "denied the request")
	deadline, _ := time.Parse(time.RFC3339, timestamp.FindString(words))
	return deadline
}

// For expectFullRefusal.
const (
	withDeadline    = true
	withoutDeadline = false
)

// expectFullRefusal checks that a refusal names what is awaited, a way out, and a deadline just if it has one.
func expectFullRefusal(t *testing.T, refusal string, awaited *harness.Kind, ends bool) {
	t.Helper()
	_, words, _ := strings.Cut(refusal, "denied the request")
	mentions := func(one, other string) bool { return strings.Contains(words, one) || strings.Contains(words, other) }
	if !mentions(awaited.Name, awaited.Kind) {
		t.Errorf("the refusal does not name the awaited kind: %s", refusal)
	}
	if !mentions(v1alpha1.AllowDeleteKey, v1alpha1.TeardownTimeoutKey) {
		t.Errorf("the refusal names no way out: %s", refusal)
	}
	if ends != deadlineIn(refusal).After(time.Now()) {
		t.Errorf("the refusal should name a deadline (%t): %s", ends, refusal)
	}
}

func standing(env *harness.Env, object *harness.Object) bool {
	current := env.Find(object)
	return current != nil && !harness.Terminating(current)
}

// expectStanding checks that no object's deletion has begun. what names the objects together.
func expectStanding(t *testing.T, env *harness.Env, what string, objects ...*harness.Object) {
	t.Helper()
	var taken []string
	for _, object := range objects {
		if !standing(env, object) {
			taken = append(taken, harness.Describe(object))
		}
	}
	if len(taken) > 0 {
		t.Errorf("%s should stay, but these were deleted: %s", what, strings.Join(taken, ", "))
	}
}

// lasts is [harness.Client.Throughout] for a test that goes on to other checks.
func lasts(t *testing.T, period time.Duration, holds func() bool) bool {
	ended := func(context.Context) (bool, error) { return !holds(), nil }
	return wait.Interrupted(wait.PollUntilContextTimeout(t.Context(), period/20, period, true, ended))
}
