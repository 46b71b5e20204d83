package soak

import (
	"sync/atomic"
	"syscall"
	"time"

	"sexton.dev/sexton/test/harness"
)

// Every check that nothing happens rests on CatchUp. It must outlast a Sexton
// that is slower than any fixed wait, and return only once the work is done.

func barrierOutlastsALaggingWatch(th theatre) {
	f := th.newFamily()
	th.expectBarrierToHold(f, th.proxy.lag(th.t, f.kind.Plural))
}

func barrierOutlastsAFrozenSexton(th theatre) {
	f := th.newFamily()
	th.Sexton.Signal(syscall.SIGSTOP)
	th.expectBarrierToHold(f, func() { th.Sexton.Signal(syscall.SIGCONT) })
}

func (th theatre) expectBarrierToHold(f family, resume func()) {
	var resumed atomic.Bool
	time.AfterFunc(harness.Quiet+time.Second, func() {
		resumed.Store(true)
		resume()
	})
	th.Delete(f.owner)

	if !th.CatchUp() || !resumed.Load() {
		th.t.Error("the barrier did not wait for Sexton")
	}
	if th.Find(f.child) != nil {
		th.t.Error("the barrier let the test go on before Sexton had acted")
	}
}
