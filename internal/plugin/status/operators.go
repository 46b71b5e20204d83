package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/record"
)

// This file makes the table: a row for each operator, and what is stuck with it.

// stuckAfter is how long a deletion may take while its operator runs.
const stuckAfter = time.Minute

// byOperator puts together the kinds that have the same accounts.
// A kind with none goes with the others of its API group.
func byOperator(kinds []*kindOverview) (operators [][]*kindOverview) {
	accountsOf := func(k *kindOverview) string { return strings.Join(slices.Sorted(slices.Values(k.accounts)), ",") }
	usual := map[string]string{}
	for _, k := range kinds {
		usual[k.Resource.Group] = cmp.Or(usual[k.Resource.Group], accountsOf(k))
	}
	indexOf := map[string]int{}
	for _, k := range kinds {
		key := cmp.Or(accountsOf(k), usual[k.Resource.Group], k.Resource.Group)
		if _, seen := indexOf[key]; !seen {
			indexOf[key] = len(operators)
			operators = append(operators, nil)
		}
		operators[indexOf[key]] = append(operators[indexOf[key]], k)
	}
	return operators
}

func (o *overview) rows() (rows []report.OperatorRow) {
	uses := map[string]int{}
	for _, kinds := range byOperator(o.kinds) {
		row := o.row(kinds)
		uses[row.Name]++
		rows = append(rows, row)
	}
	for i, row := range rows {
		if uses[row.Name] > 1 {
			rows[i].Name += " (" + strings.Join(row.Accounts, ",") + ")"
		}
	}
	slices.SortFunc(rows, func(a, b report.OperatorRow) int { return cmp.Compare(a.Name, b.Name) })
	return rows
}

// A rowBuilder sums up the kinds of one operator.
type rowBuilder struct {
	*overview
	report.OperatorRow
	groups, accounts, namespaces sets.Set[string]
	modes                        sets.Set[v1alpha1.Mode]
	// worst is nil until a kind has an operator to judge.
	worst *operator.Health
	// outside counts the owners in namespaces that are not opted in.
	outside         int
	problems, waits []report.Finding
	audit           audit
}

func (o *overview) row(kinds []*kindOverview) report.OperatorRow {
	b := &rowBuilder{
		overview:   o,
		groups:     sets.New[string](),
		accounts:   sets.New[string](),
		namespaces: sets.New[string](),
		modes:      sets.New[v1alpha1.Mode](),
	}
	var policies []*config.Policy
	for _, k := range kinds {
		b.addKind(k)
		policies = append(policies, k.Policy)
	}
	row := b.OperatorRow
	row.Name = strings.Join(sets.List(b.groups), ",")
	row.Accounts = sets.List(b.accounts)
	row.Namespaces = sets.List(b.namespaces.Delete(""))
	if b.modes.Len() == 0 {
		b.modes.Insert(o.modeOf(kinds[0].Mode))
	}
	row.Modes = sets.List(b.modes)
	for _, missing := range o.MissingRights(policies) {
		row.MissingRights = append(row.MissingRights, missing.Field)
	}

	var findings []report.Finding
	if b.worst != nil {
		row.State = b.worst.State
		if row.State != v1alpha1.OperatorRunning || len(b.waits) > 0 {
			findings = append(findings, cli.OperatorState(row.State, b.worst.Evidence))
		}
	}
	findings = slices.Concat(findings, b.problems, b.waits, b.audit.findings())
	if b.outside > 0 {
		findings = append(findings,
			counted(report.NotEnforced, b.outside, "not opted in by their namespace: %s", "owner"))
	}
	row.Findings = report.MergeKinds(findings)
	return row
}

// states are in the order from the best to the worst.
var states = []v1alpha1.OperatorState{
	v1alpha1.OperatorRunning, v1alpha1.OperatorUnknown, v1alpha1.OperatorDown, v1alpha1.OperatorGone,
}

func (b *rowBuilder) addHealth(health *operator.Health) {
	if health != nil && (b.worst == nil || slices.Index(states, health.State) > slices.Index(states, b.worst.State)) {
		b.worst = health
	}
}

func (b *rowBuilder) addKind(k *kindOverview) {
	b.Kinds = append(b.Kinds, k.Name())
	b.groups.Insert(k.Resource.Group)
	b.accounts.Insert(k.accounts...)
	b.Paused = b.Paused || k.Pause != config.NotPaused
	b.addHealth(k.operator)
	for _, problem := range k.Problems() {
		b.problems = append(b.problems, report.About(kube.CRDOf(k.Policy), report.BadSettings, problem))
	}
	blockers := map[v1alpha1.ObjectReference]*v1alpha1.Blocker{}
	for _, cleanup := range k.records {
		b.addRecord(cleanup)
		blockers[cleanup.Spec.Owner] = cleanup.Status.Blocker
	}
	for _, m := range k.owners {
		mode := b.Policies.Mode(k.Policy, m.Namespace)
		if mode == config.Off {
			b.outside++
			continue
		}
		b.Owners++
		b.namespaces.Insert(m.Namespace)
		b.modes.Insert(b.modeOf(mode))
		b.Paused = b.Paused || b.Policies.Namespace(m.Namespace).Paused
		if forecast := b.forecasts[m.UID]; forecast != nil {
			b.addDeletion(m, forecast, blockers[m.Identity()])
		} else if b.modeOf(mode) == v1alpha1.ModeAudit {
			b.audit.addLiving(m)
		}
	}
}

func (b *rowBuilder) addRecord(cleanup *v1alpha1.Cleanup) {
	if record.Unresolved(cleanup) {
		b.Leaks++
	}
	switch status := cleanup.Status; {
	case status.Phase == v1alpha1.PhaseFinished && status.Mode == v1alpha1.ModeAudit:
		b.audit.ended = append(b.audit.ended, cleanup)
	case status.Phase == v1alpha1.PhaseRetrying && status.Mode == v1alpha1.ModeEnforce:
		b.Stuck++
		var pending []report.Finding
		for _, d := range status.Dependents {
			if d.Outcome == v1alpha1.OutcomePending {
				pending = append(pending, report.AboutReference(d.ObjectReference, report.Reason(d.Reason), d.Message))
			}
		}
		f := report.AboutReference(cleanup.Spec.Owner, report.Waits, "gone, and these have yet to follow", pending...)
		b.waits = append(b.waits, f)
	}
}

// addDeletion adds a terminating owner. blocker is from its record, and may be nil.
func (b *rowBuilder) addDeletion(m *object.Meta, forecast *deletion.Forecast, blocker *v1alpha1.Blocker) {
	stuck := b.Now.Sub(m.Deleted) > stuckAfter || blocker != nil
	var verdicts []report.Finding
	for _, name := range forecast.Snapshot.Holding() {
		entry := cli.FinalizerStatus(forecast, name)
		b.addHealth(&operator.Health{State: entry.OperatorState, Evidence: entry.Evidence})
		verdict := b.Verdict(forecast, m, name)
		stuck = stuck || entry.OperatorState != v1alpha1.OperatorRunning || entry.State != v1alpha1.FinalizerWaiting
		verdicts = append(verdicts, cli.NamedFinalizer(name, verdict))
		if at := verdict.ReleaseAt; !at.IsZero() && (b.NextRelease.IsZero() || at.Before(b.NextRelease)) {
			b.NextRelease = at
		}
	}
	if stuck {
		b.Stuck++
	}
	if b.modeOf(b.Policies.Mode(b.Policies.Kind(m.Resource.GroupKind()), m.Namespace)) == v1alpha1.ModeAudit {
		b.audit.addDeletion(&b.ClusterState, m, forecast)
		return
	}
	if blocker != nil {
		verdicts = append(verdicts, (&cli.Refusal{Blocker: *blocker}).Finding("Sexton's write"))
	}
	if stuck || b.targeted || !b.NextRelease.IsZero() {
		f := report.About(m, report.Waits, "terminating", verdicts...)
		b.waits = append(b.waits, f.WithCommand(cli.Command(m, "sexton why")))
	}
}

func counted(reason report.Reason, n int, format, noun string) report.Finding {
	return report.Finding{Reason: reason, Message: fmt.Sprintf(format, report.Count(n, noun)), Count: n}
}
