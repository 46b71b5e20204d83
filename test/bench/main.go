// Bench measures Sexton's latency, throughput and memory on real control planes,
// each beside a baseline from the same run, and prints a Markdown table.
// It reads /proc, so it needs Linux. A missed target is shown, and is no failure.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"sexton.dev/sexton/test/harness"
)

// A benchmark measures the rows that can share their set-up.
type benchmark struct {
	name string
	run  func(*bench)
	// untimed benchmarks only count calls and memory, so they run side by side.
	untimed bool
}

// benchmarks are in the order of the table.
var benchmarks = []benchmark{
	{name: "latency", run: measureLatency},
	{name: "collection", run: measureCollection},
	{name: "backlog", run: measureBacklog},
	{name: "teardown", run: measureTeardown},
	{name: "tenants", run: measureTenants, untimed: true},
	{name: "idle", run: measureIdle, untimed: true},
	{name: "fleet", run: measureFleet},
	{name: "million", run: measureMillion},
	{name: "large", run: measureLargeObjects, untimed: true},
	{name: "strays", run: measureStrays, untimed: true},
	{name: "waiting", run: measureWaiting},
	{name: "crds", run: measureManyKinds},
}

func main() {
	var names []string
	for _, s := range benchmarks {
		names = append(names, s.name)
	}
	all := strings.Join(names, ",")
	rows := flag.String("rows", all, "the groups of rows to measure")
	scale := flag.Float64("scale", 1, "multiplies every number of objects and samples; the targets are meant for 1")
	flag.Parse()

	chosen := strings.Split(*rows, ",")
	for _, name := range chosen {
		if !slices.Contains(names, name) {
			exit(2, fmt.Errorf("-rows: %q is none of %s", name, all))
		}
	}
	if !(*scale > 0) {
		exit(2, errors.New("-scale must be above 0"))
	}
	if flag.NArg() > 0 {
		exit(2, fmt.Errorf("unexpected argument %q; choose rows with -rows", flag.Arg(0)))
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	notChosen := func(b benchmark) bool { return !slices.Contains(chosen, b.name) }
	table, err := runAll(ctx, slices.DeleteFunc(benchmarks, notChosen), *scale)
	interrupted := ctx.Err() != nil
	stop()
	fmt.Print(table)
	switch {
	case interrupted:
		exit(130, errors.New("interrupted"))
	case err != nil:
		exit(1, err)
	}
}

func exit(status int, err error) {
	fmt.Fprintln(os.Stderr, "bench:", err)
	os.Exit(status)
}

// runAll runs the benchmarks. One that fails keeps the rows that it has, and does not stop the others.
func runAll(ctx context.Context, chosen []benchmark, scale float64) (table, error) {
	began := time.Now()
	rows, failures := make([]table, len(chosen)), make([]error, len(chosen))
	var untimed sync.WaitGroup
	run := func(i int) {
		s := chosen[i]
		progress := func(news string) {
			fmt.Fprintf(os.Stderr, "%4.0fs %s: %s\n", time.Since(began).Seconds(), s.name, news)
		}
		err := harness.Run(ctx, func(t harness.T) {
			s.run(&bench{T: t, table: &rows[i], scale: scale, progress: progress, awaitQuietMachine: untimed.Wait})
		})
		if err != nil {
			failures[i] = fmt.Errorf("%s: %w", s.name, err)
			progress("failed")
			return
		}
		progress("done")
	}

	var inTurn []int
	for i, s := range chosen {
		switch {
		case s.untimed:
			untimed.Go(func() { run(i) })
		case s.name == "fleet": // Its long set-up fits into the time that the untimed benchmarks take.
			inTurn = slices.Insert(inTurn, 0, i)
		default:
			inTurn = append(inTurn, i)
		}
	}
	for _, i := range inTurn {
		run(i)
	}
	untimed.Wait()
	return slices.Concat(rows...), errors.Join(failures...)
}
