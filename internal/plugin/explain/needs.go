package explain

import (
	"maps"
	"slices"
	"strings"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/protect"
)

func neededFinalizer(detail report.Finding) report.Finding {
	const name = v1alpha1.NeededFinalizer
	return report.Finding{Reason: report.Finalizer, Message: "finalizer " + name + ", Sexton's own", Finalizer: name, Details: []report.Finding{detail}}
}

func neededHold(hold *protect.NeededHold) report.Finding {
	return report.Finding{Reason: report.Needed, Message: hold.Message(), ReleaseAt: hold.Until}
}

// needed explains sexton.dev/needed on a terminating object.
func (q *inquiry) needed(c *Chain) report.Finding {
	add(&q.forces, report.Step{
		Purpose: "Let each " + c.Resource.Kind + " go now, although a clean-up may then fail",
		Command: removal(c.Meta, v1alpha1.NeededFinalizer),
	})
	if q.Sexton != Present {
		idle, _ := q.inaction(c.Meta)
		return neededFinalizer(idle)
	}
	if demand, found := q.Demands[c.UID]; found && q.Mode == v1alpha1.ModeEnforce {
		if hold := demand.Decide(q.Now).Hold; hold != nil {
			return neededFinalizer(neededHold(hold))
		}
	}
	return neededFinalizer(fact(report.WillRelease, "no hold is in force, so Sexton takes it back"))
}

// neededWait foresees the hold on an object that goes, for which the owners that go with it count as terminating.
func (l *lineage) neededWait(m *object.Meta) []report.Finding {
	demand := l.Demands[m.UID]
	demand.Object, demand.Owners = m, slices.Clone(demand.Owners)
	for i, owner := range demand.Owners {
		if l.isGoing(owner.UID) && !owner.Terminating() {
			demand.Owners[i] = new(*owner)
			demand.Owners[i].Deleted = l.Now
		}
	}
	if slices.ContainsFunc(demand.Owners, func(owner *object.Meta) bool { return l.prospects[pair{owner.UID, m.UID}].Meta != nil }) {
		// A dependent is deleted only once its owner's operator has finished.
		demand.Owners = slices.DeleteFunc(demand.Owners, func(owner *object.Meta) bool { return slices.Contains(l.Referrers[owner.UID], m) })
	}
	hold := demand.Forecast(l.Now)
	if hold == nil {
		return nil
	}
	f := neededHold(hold)
	if why := l.notEnforced(hold.Owner); why != "" {
		f.Details = []report.Finding{fact(report.NotEnforced, "Sexton will not hold it: %s", why)}
	}
	return []report.Finding{neededFinalizer(f)}
}

// SpecText is a string in an owner's spec.
type SpecText struct {
	Owner       *object.Meta
	Path, Value string
}

// suggestNeeds adds to a report the spec fields that name a Secret or a ConfigMap beside their owner.
func (s *Sample) suggestNeeds(r *report.Report) {
	exists := map[object.Key]bool{}
	for _, m := range s.Neighbours {
		exists[m.Key()] = true
	}
	owners := map[string]int{}
	for _, text := range s.SpecTexts {
		for _, resource := range config.BuiltinNeeds {
			need := config.Need{Resource: resource.Plural, Path: text.Path}
			if exists[object.Key{Kind: resource.GroupKind(), Namespace: text.Owner.Namespace, Name: text.Value}] && need.Valid() && !slices.Contains(s.Policy.Needs, need) {
				owners[need.String()]++
			}
		}
	}
	if len(owners) == 0 {
		return
	}
	var entries []string
	for _, need := range s.Policy.Needs {
		entries = append(entries, need.String())
	}
	for _, entry := range slices.Sorted(maps.Keys(owners)) {
		entries = append(entries, entry)
		r.Findings = append(r.Findings, fact(report.Setting, "%s with %s: for %s, that field names one that exists. Leave it out if the clean-up does not read it",
			v1alpha1.NeedsKey, entry, count(owners[entry], "owner")))
	}
	r.Next = append(r.Next, report.Step{
		Purpose: "Keep what the clean-up reads until it has run",
		Command: object.Kubectl("annotate", "--overwrite", "crd", s.Policy.Name(), v1alpha1.NeedsKey+"="+strings.Join(entries, ",")),
	})
}
