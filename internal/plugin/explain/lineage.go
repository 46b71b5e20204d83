package explain

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/report"
)

// A lineage follows a deletion from the members down, in every scenario. It
// states as a fact only what holds in all of them.
type lineage struct {
	*Family
	// forced is true for a release, which skips every deadline.
	forced  bool
	members map[types.UID]bool
	// prospects has what Sexton decides about each dependent of each owner.
	prospects map[pair]deletion.Prospect
	// releasable has the finalizers of dependents that go by an owner's deadlines.
	releasable map[release]bool
	courses    []*course
	// going has all that goes in any scenario.
	going []*object.Meta
}

type pair struct{ owner, dependent types.UID }

// follow traces a deletion. forced says that a person releases the operators' finalizers.
func follow(f *Family, forced bool) *lineage {
	l := &lineage{Family: f, forced: forced, members: map[types.UID]bool{}, prospects: map[pair]deletion.Prospect{}, releasable: map[release]bool{}}
	for _, m := range f.Members {
		l.members[m.UID] = true
	}
	for owner, o := range f.Forecasts {
		for _, d := range o.Dependents {
			l.prospects[pair{owner, d.UID}] = d
			for _, name := range d.Releasable {
				_, held := hold(o, name)
				l.releasable[release{d.UID, name}] = forced || !held
			}
		}
	}
	seen := map[types.UID]bool{}
	for s := range scenarios {
		if forced && s&^holdsLast != releasesNeeded || s&sextonSpares != 0 && !l.blind() {
			continue
		}
		c := l.play(s)
		l.courses = append(l.courses, c)
		for _, m := range c.going {
			if !seen[m.UID] {
				seen[m.UID], l.going = true, append(l.going, m)
			}
		}
	}
	return l
}

// isGoing reports whether an object goes in any scenario.
func (l *lineage) isGoing(uid types.UID) bool {
	return slices.ContainsFunc(l.courses, func(c *course) bool { return c.endings[uid] != nil })
}

// blind reports whether the settings that decide could not be read. A release refuses to begin then.
func (l *lineage) blind() bool { return l.Sexton == PresenceUnknown && !l.forced }

// lasts reports whether a finalizer stays on an object until whoever added it acts.
func (l *lineage) lasts(m *object.Meta, name string) bool {
	o := l.Forecasts[m.UID]
	switch {
	case config.KubernetesFinalizer(name):
		return false
	case l.blind():
		return true
	case o == nil:
		return !l.releasable[release{m.UID, name}]
	}
	_, held := hold(o, name)
	return held && !l.forced || !slices.Contains(o.Releasable, name)
}

// turn is when a member's deletion begins. A namespace loses its pods first, unless Sexton holds them for some owners.
func (l *lineage) turn(m *object.Meta) int {
	switch {
	case m.UID == l.Subject.UID:
		return 0
	case l.Subject.Resource.GroupKind() != namespaceKind || l.First[m.UID]:
		return 1
	case m.Resource.GroupKind() == podKind:
		return 1 + min(1, len(l.First))
	}
	return 2 + min(1, len(l.First))
}

var evidenceWords = map[v1alpha1.Evidence]string{
	v1alpha1.EvidenceReference:  "it has a reference to its owner",
	v1alpha1.EvidenceAnnotation: "its " + v1alpha1.OwnerKey + " annotation names its owner",
	v1alpha1.EvidenceSDK:        "an operator SDK's annotations name its owner",
	v1alpha1.EvidenceField:      "its owned-by field names its owner",
	v1alpha1.EvidenceRule:       "it matches the rule, and the operator created it",
}

func (l *lineage) followable(ref metav1.OwnerReference, m, owner *object.Meta) bool {
	if p := l.Policies.Kind(owner.Resource.GroupKind()); p != nil && !link.Wellformed(ref, owner, p) {
		return false
	}
	return link.Legal(m, owner) && link.KindOf(ref) == owner.Resource.GroupKind()
}

// doubts has the things on which an object's deletion depends: those in which two scenarios differ, and its fate too.
func (l *lineage) doubts(m *object.Meta) (doubts scenario) {
	for _, a := range l.courses {
		for _, b := range l.courses {
			if differ := a.scenario ^ b.scenario; differ&(differ-1) == 0 && (a.endings[m.UID] == nil) != (b.endings[m.UID] == nil) {
				doubts |= differ
			}
		}
	}
	return doubts
}

const settingsDecide = "it depends on settings that could not be read"

// fate returns the section for an object that goes in some scenario, and what to say of it there.
func (l *lineage) fate(m *object.Meta) (report.Reason, report.Finding) {
	goes := l.courses[slices.IndexFunc(l.courses, func(c *course) bool { return c.endings[m.UID] != nil })].finding(m)
	switch doubts := l.doubts(m); {
	case doubts == 0:
		return report.Collected, goes
	case doubts == holdsLast:
		return report.Deferred, goes
	case l.blind():
		return report.Unknown, about(m, report.SettingsUnread, settingsDecide)
	case doubts&releasesNeeded != 0:
		return report.Uncertain, about(m, report.Reason(v1alpha1.ReasonVolume),
			"it goes if the operator finishes and leaves its reference on. If Sexton has to release, it detaches it first")
	case doubts&holdsLast != 0:
		return report.Uncertain, about(m, report.Race, "it goes at the latest when an owner that is held has gone, and the garbage collector may take it before")
	}
	return report.Uncertain, about(m, report.Race, "the garbage collector may follow its reference before that is taken off")
}

// staying lists the objects around an owner that goes, each with why it would stay.
func (l *lineage) staying(owner *object.Meta) (findings []report.Finding) {
	if o := l.Forecasts[owner.UID]; o != nil {
		for _, stake := range o.Kept {
			if l.forced {
				findings = append(findings, about(stake.Meta, report.Reason(v1alpha1.ReasonVolume), stake.WhyKept()))
			}
		}
		for _, d := range o.Dependents {
			if !d.Goes() {
				findings = append(findings, explained(d.Meta, d.Explanation))
			}
		}
	}
	for _, m := range l.Referrers[owner.UID] {
		switch ref, referenced := m.ReferenceTo(owner.UID); {
		case !referenced && !l.blind():
		case l.courses[0].orphans(owner):
			findings = append(findings, about(m, report.Reason(v1alpha1.ReasonOrphaned), "the deletion asked that dependents stay."))
		case !l.followable(ref, m, owner):
			findings = append(findings, about(m, report.NotCovered,
				"Kubernetes cannot follow its reference, and Sexton does not collect "+m.Resource.String()+" for its owner's kind"))
		default:
			findings = append(findings, about(m, report.Reason(v1alpha1.ReasonOtherOwner), "it has another owner."))
		}
	}
	return findings
}

func unnamed(m *object.Meta) report.Finding {
	return about(m, report.NotCovered, "it matches the rule, which covers "+m.Resource.Plural+" only if "+v1alpha1.ExtraDependentsKey+" names them")
}

// sections lists what goes and what stays. shown says whether a member is worth listing.
func (l *lineage) sections(shown func(member *object.Meta) bool) []report.Finding {
	in, listed := map[report.Reason][]report.Finding{}, map[types.UID]bool{}
	var stays []report.Finding
	for _, m := range l.going {
		if listed[m.UID] = true; !l.members[m.UID] || shown(m) {
			section, f := l.fate(m)
			in[section] = append(in[section], f)
		}
		stays = append(stays, l.staying(m)...)
	}
	for _, m := range l.Unnamed {
		stays = append(stays, unnamed(m))
	}
	// No setting overrides these.
	certain := []report.Reason{report.Reason(v1alpha1.ReasonOrphaned), report.Reason(v1alpha1.ReasonKeepMark)}
	for _, f := range stays {
		section := report.Kept
		if l.blind() && !slices.Contains(certain, f.Reason) {
			section, f = report.Unknown, report.Finding{Reason: report.SettingsUnread, Message: settingsDecide, Objects: f.Objects}
		}
		if uid := f.Objects[0].UID; !listed[uid] {
			listed[uid], in[section] = true, append(in[section], f)
		}
	}
	for _, findings := range in {
		slices.SortStableFunc(findings, func(a, b report.Finding) int { return cmp.Compare(a.Order, b.Order) })
	}
	return slices.Concat(
		section(report.Collected, "deletes", in[report.Collected]),
		section(report.Deferred, "deletes only after an owner that is held has gone", in[report.Deferred]),
		section(report.Uncertain, "may delete", in[report.Uncertain]),
		section(report.Unknown, "cannot tell what becomes of", in[report.Unknown]),
		section(report.Kept, "keeps", in[report.Kept]))
}

// section is a heading over some findings, or nothing if there are none.
func section(reason report.Reason, heading string, findings []report.Finding) []report.Finding {
	if len(findings) == 0 {
		return nil
	}
	return []report.Finding{{Reason: reason, Message: heading, Details: findings}}
}
