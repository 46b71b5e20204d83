package render

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"sexton.dev/sexton/internal/plugin/report"
)

// none stands in a cell that has no value.
const none = "-"

// table has a row for each operator. Like kubectl's tables, it does not wrap.
func (p *page) table(rows []report.OperatorRow) {
	p.WriteString("\n")
	columns := tabwriter.NewWriter(p, 0, 0, 2, ' ', 0)
	fmt.Fprintln(columns,
		"OPERATOR\tSTATE\tMODE\tKINDS\tNAMESPACES\tOWNERS\tSTUCK\tNEXT RELEASE\tLEAKS\tMISSING RIGHTS")
	for _, row := range rows {
		var modes []string
		for _, mode := range row.Modes {
			modes = append(modes, string(mode))
		}
		if row.Paused {
			modes = append(modes, "paused")
		}
		fmt.Fprintln(columns, strings.Join([]string{
			Line(row.Name),
			cmp.Or(string(row.State), none),
			strings.Join(modes, ","),
			strconv.Itoa(len(row.Kinds)),
			strconv.Itoa(len(row.Namespaces)),
			strconv.Itoa(row.Owners),
			strconv.Itoa(row.Stuck),
			p.timeUntil(row.NextRelease),
			strconv.Itoa(row.Leaks),
			strconv.Itoa(len(row.MissingRights)),
		}, "\t"))
	}
	_ = columns.Flush() // A strings.Builder cannot fail.
}

func (p *page) timeUntil(at time.Time) string {
	switch left := at.Sub(p.Now); {
	case at.IsZero():
		return none
	case left < time.Second:
		return "now"
	default:
		return "in " + duration.HumanDuration(left)
	}
}

// operators gives what the table has no room for.
func (p *page) operators(rows []report.OperatorRow) {
	for _, row := range rows {
		if len(row.Findings) > 0 {
			p.WriteString("\n")
			p.paragraph("", "", row.Name+":", bold)
			p.tree("", row.Findings)
		}
	}
}
