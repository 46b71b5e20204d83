package cli

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/rights"
)

// This file words the rights that Sexton's account lacks. A right that was not checked counts as granted.

// The verbs that Sexton needs on a resource to see its objects, to change their finalizers, and to collect them.
var (
	ToWatch  = []string{"get", "list", "watch"}
	ToPatch  = []string{"get", "list", "watch", "patch"}
	ToDelete = []string{"get", "list", "watch", "patch", "delete"}
)

// Lack completes "Sexton ..." with those of some verbs that Sexton may not use on a resource. It is empty if there
// is none.
func (c *ClusterState) Lack(resource *object.Resource, verbs []string) string {
	denied := slices.DeleteFunc(slices.Clone(c.denied[resource.GroupKind()]), func(verb string) bool {
		return !slices.Contains(verbs, verb)
	})
	if len(denied) == 0 {
		return ""
	}
	text := denied[len(denied)-1]
	if others := denied[:len(denied)-1]; len(others) > 0 {
		text = strings.Join(others, ", ") + " and " + text
	}
	return "lacks the right to " + text + " " + resource.String()
}

// lackToEnforce is Lack for what Sexton does once it enforces. An installation that only audits may be read-only
// on purpose, and cannot begin to enforce without getting the right to write.
func (c *ClusterState) lackToEnforce(resource *object.Resource, verbs []string) string {
	if c.Mode != v1alpha1.ModeEnforce {
		verbs = ToWatch
	}
	return c.Lack(resource, verbs)
}

// LackOn is lackToEnforce for one object.
func (c *ClusterState) LackOn(m *object.Meta, verbs []string) string {
	if c.singlyGranted.Has(m.UID) {
		return ""
	}
	return c.lackToEnforce(m.Resource, verbs)
}

// ReleaseDenied says which right Sexton lacks to release a finalizer from an object, in the deletion that a forecast
// is about. denied is false if Sexton has them all.
func (c *ClusterState) ReleaseDenied(forecast *deletion.Forecast, m *object.Meta) (why report.Finding, denied bool) {
	if lack := cmp.Or(c.LackOn(forecast.Snapshot.Owner.Meta, ToPatch), c.LackOn(m, ToPatch)); lack != "" {
		return WillNotRelease(report.NotAllowed, "it "+lack), true
	}
	if lack := c.Lack(kube.Secrets, []string{"list"}); lack != "" && keepsVolume(forecast) {
		return WillNotRelease(report.NotAllowed, "it "+lack+", and the owner's Secrets must stay with its volume"), true
	}
	return report.Finding{}, false
}

func keepsVolume(forecast *deletion.Forecast) bool {
	return slices.ContainsFunc(forecast.Kept, func(data deletion.Stake) bool { return !IsContainer(data.Meta) })
}

// RemovalDenied says which right Sexton lacks to take its own finalizer off an object. denied is false if Sexton
// has them all.
func (c *ClusterState) RemovalDenied(m *object.Meta) (why report.Finding, denied bool) {
	lack := c.Lack(m.Resource, ToPatch)
	return report.Factf(report.NotAllowed, "Sexton cannot take it off: it %s", lack), lack != ""
}

// RequiredResources lists a kind's own resource, and those that its settings name. The right to any other may be
// withheld on purpose.
func RequiredResources(p *config.Policy) []*object.Resource {
	resources := slices.DeleteFunc(slices.Concat(p.Dependents(), p.NeededResources()), func(r *object.Resource) bool {
		return !p.Names(r.GroupKind()) && !p.Declares(r.GroupKind())
	})
	return append(resources, p.Resource)
}

// MissingRights has one finding for each of the RequiredResources of some kinds on which Sexton lacks a right, with
// the value that grants it.
func (c *ClusterState) MissingRights(kinds []*config.Policy) []report.Finding {
	byResource := map[string]report.Finding{}
	for _, p := range kinds {
		if p.Mode == config.Off || p.Gone || c.Mode == v1alpha1.ModeOff {
			continue
		}
		verbs := ToDelete
		if p.Mode == config.Audit {
			verbs = ToWatch
		}
		for _, resource := range RequiredResources(p) {
			lack := c.lackToEnforce(resource, verbs)
			if _, found := byResource[resource.String()]; lack == "" || found && p.Mode == config.Audit {
				continue
			}
			f := report.Factf(report.Reason(v1alpha1.BlockedForbidden), "Sexton %s: %s", lack, rights.Advice(resource))
			f.Field = resource.String()
			byResource[f.Field] = f
		}
	}
	var findings []report.Finding
	for _, name := range slices.Sorted(maps.Keys(byResource)) {
		findings = append(findings, byResource[name])
	}
	return findings
}
