package operator

import (
	"testing"
	"time"

	clocktesting "k8s.io/utils/clock/testing"

	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/test/fixture"
)

func TestOnlyAnOperatorsFinishOfAnEarlierDeletionIsProgress(t *testing.T) {
	const finalizer = "cache.example.com/cleanup"
	deleted := func(name string, after time.Duration) *object.Meta {
		at := fixture.Deleted(fixture.Now.Add(after))
		return fixture.Object(fixture.Memcached, "shop/"+name, at, fixture.Finalizers(finalizer))
	}
	first := fixture.Now.Add(time.Hour)
	now := clocktesting.NewFakeClock(first)
	p := newProgress(now)
	note := func(before, after *object.Meta) {
		p.Note(before, after)
		now.Step(time.Second)
	}
	waiting := deleted("waiting", 0)
	released := deleted("released", -time.Second)
	note(deleted("earlier", -time.Minute), nil)
	note(deleted("later", time.Second), nil)
	note(waiting, waiting)
	p.ExpectRelease(released, finalizer)
	note(released, nil)
	if earlier := p.of(waiting, finalizer).FinishedEarlier; !earlier.Equal(first) {
		t.Errorf("the last progress was %v after the only finish that counts", earlier.Sub(first))
	}
}
