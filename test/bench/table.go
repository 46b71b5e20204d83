package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
)

type table []row

// A row without a target only informs.
type row struct {
	measure, baseline, result, target string
	reached                           bool
}

func (t *table) add(r row) { *t = append(*t, r) }

// section names the rows that follow.
func (t *table) section(format string, args ...any) {
	t.add(row{measure: "**" + fmt.Sprintf(format, args...) + "**"})
}

// String is the table in Markdown, with aligned columns.
func (t table) String() string {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 1, ' ', 0)
	line := func(cells ...string) { fmt.Fprintf(columns, "| %s\t|\n", strings.Join(cells, "\t| ")) }
	line("Measure", "Baseline", "Sexton", "Target", "Reached")
	line("---", "---", "---", "---", "---")
	for _, r := range t {
		verdict := ""
		if r.reached {
			verdict = "yes"
		} else if r.target != "" {
			verdict = "no"
		}
		line(r.measure, r.baseline, r.result, r.target, verdict)
	}
	_ = columns.Flush() // A strings.Builder cannot fail.
	return text.String()
}

// atMost is a row whose result may be limit times its baseline.
func atMost[V ~int64 | ~float64](limit float64, measure string, baseline, result V, show func(V) string) row {
	ratio := float64(result) / float64(baseline)
	return row{
		measure:  measure,
		baseline: show(baseline),
		result:   fmt.Sprintf("%s (%.2fx)", show(result), ratio),
		target:   fmt.Sprintf("at most %gx", limit),
		reached:  baseline > 0 && ratio <= limit,
	}
}

// within is a row whose result must fit into a budget of memory.
func within(budget size, measure, baseline string, result size) row {
	return row{
		measure:  measure,
		baseline: baseline,
		result:   result.String(),
		target:   "at most " + budget.String(),
		reached:  result <= budget,
	}
}

// size is a number of bytes.
type size int64

const (
	kib size = 1 << 10
	mib size = 1 << 20
)

func (s size) String() string {
	if s >= mib {
		return fmt.Sprintf("%.0f MiB", float64(s)/float64(mib))
	}
	return fmt.Sprintf("%g KiB", math.Round(float64(s)/float64(kib)*100)/100)
}

func millis(d time.Duration) string {
	if d >= 10*time.Millisecond {
		return fmt.Sprintf("%.0f ms", d.Seconds()*1000)
	}
	return fmt.Sprintf("%.2f ms", d.Seconds()*1000)
}

func seconds(d time.Duration) string { return fmt.Sprintf("%.1f s", d.Seconds()) }

func decimal(f float64) string { return fmt.Sprintf("%.1f", f) }

// count has separators between thousands.
func count(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", count(n/1000), n%1000)
}

type samples []time.Duration

// percentile is by nearest rank.
func (s samples) percentile(p int) time.Duration {
	return slices.Sorted(slices.Values(s))[(len(s)*p+99)/100-1]
}

func (s samples) median() time.Duration { return s.percentile(50) }
