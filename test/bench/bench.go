package main

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"

	"sexton.dev/sexton/test/harness"
)

// clients is how many requests are in flight wherever the load is concurrent.
const clients = 32

// bench is what a benchmark works with.
type bench struct {
	harness.T
	*table
	scale float64
	// progress prints what the benchmark is doing.
	progress func(news string)
	// awaitQuietMachine must be called before anything is timed.
	awaitQuietMachine func()
}

// scaled is n at the chosen scale.
func (b *bench) scaled(n int) int {
	return max(1, int(float64(n)*b.scale))
}

func (b *bench) must(err error, doing string) {
	if err != nil {
		b.Fatalf("%s: %v", doing, err)
	}
}

// apart runs part of a benchmark, and stops whatever that part has started.
func (b *bench) apart(part func(*bench)) {
	b.must(harness.Run(b.Context(), func(t harness.T) {
		inner := *b
		inner.T = t
		part(&inner)
	}), "running a part")
}

// each calls do for 0 to n-1, from all the clients at once.
func (b *bench) each(n int, do func(i int)) {
	var next atomic.Int64
	var group sync.WaitGroup
	for range clients {
		group.Go(func() {
			for i := int(next.Add(1)) - 1; i < n && !b.Failed(); i = int(next.Add(1)) - 1 {
				do(i)
			}
		})
	}
	group.Wait()
	if b.Failed() {
		runtime.Goexit() // Fatalf has ended only the client that called it.
	}
}

// pass lets a period of measurement go by.
func (b *bench) pass(period time.Duration) {
	select {
	case <-b.Context().Done():
		b.Fatalf("interrupted")
	case <-time.After(period):
	}
}

func timed(do func()) time.Duration {
	began := time.Now()
	do()
	return time.Since(began)
}

// usage is what a process has taken of the machine.
type usage struct {
	cpu time.Duration
	// resident includes the pages of the program's own file.
	resident, peak size
}

func readUsage(pid int) (usage, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return usage{}, err
	}
	stat, err := process.Stat()
	if err != nil {
		return usage{}, err
	}
	status, err := process.NewStatus()
	return usage{
		cpu:      time.Duration(stat.CPUTime() * float64(time.Second)),
		resident: size(status.VmRSS),
		peak:     size(status.VmHWM),
	}, err
}

// A process is Sexton or one of the baselines.
type process interface{ PID() int }

func (b *bench) usage(p process) usage {
	u, err := readUsage(p.PID())
	b.must(err, "reading a process's usage")
	return u
}

// settled is the usage of a process once it has next to nothing left to do.
func (b *bench) settled(p process) usage {
	const step, little, patience = time.Second, 30 * time.Millisecond, 120
	before := b.usage(p)
	for range patience {
		b.pass(step)
		now := b.usage(p)
		if now.cpu-before.cpu <= little {
			return now
		}
		before = now
	}
	b.Fatalf("process %d does not come to rest", p.PID())
	return usage{}
}
