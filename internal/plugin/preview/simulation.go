package preview

import (
	"cmp"
	"math/bits"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/report"
)

// A simulation runs a deletion from the members down, in every scenario. It states as a fact only what holds in all
// of them.
type simulation struct {
	*Input
	// forced is true for a release, which skips every deadline.
	forced   bool
	isMember map[types.UID]bool
	// prospects has what Sexton decides about each dependent of each owner.
	prospects map[ownership]deletion.Prospect
	// releasable has the finalizers of dependents that go by an owner's deadlines.
	releasable map[objectFinalizer]bool
	runs       []*run
	// going has all that goes in any run.
	going []*object.Meta
}

type ownership struct{ owner, dependent types.UID }

type objectFinalizer struct {
	uid  types.UID
	name string
}

// simulate runs a deletion in each scenario that can occur. forced says that a person releases the operators'
// finalizers.
func simulate(in *Input, forced bool) *simulation {
	s := &simulation{
		Input:      in,
		forced:     forced,
		isMember:   uidsOf(in.Members),
		prospects:  map[ownership]deletion.Prospect{},
		releasable: map[objectFinalizer]bool{},
	}
	for owner, forecast := range in.Forecasts {
		for _, d := range forecast.Dependents {
			s.prospects[ownership{owner, d.UID}] = d
			for _, name := range d.Releasable {
				_, held := cli.FinalizerHold(forecast, name)
				s.releasable[objectFinalizer{d.UID, name}] = forced || !held
			}
		}
	}
	seen := map[types.UID]bool{}
	for sc := range scenarios {
		if !s.canOccur(sc) {
			continue
		}
		r := s.run(sc)
		s.runs = append(s.runs, r)
		for _, m := range r.deleted {
			if !seen[m.UID] {
				seen[m.UID] = true
				s.going = append(s.going, m)
			}
		}
	}
	return s
}

func (s *simulation) canOccur(sc scenario) bool {
	if s.forced {
		return sc == releasesNeeded || sc == releasesNeeded|finalizersStay
	}
	return !sc.has(sextonKeepsAll) || s.settingsUnread()
}

// settingsUnread reports whether the settings that decide could not be read. A release refuses to begin then.
func (s *simulation) settingsUnread() bool { return s.Sexton == cli.PresenceUnknown && !s.forced }

// firstRunDeleting returns a run in which an object goes, or nil if it stays in all.
func (s *simulation) firstRunDeleting(uid types.UID) *run {
	for _, r := range s.runs {
		if r.deletes(uid) {
			return r
		}
	}
	return nil
}

// neverReleased reports whether a finalizer stays on an object until whoever added it acts.
func (s *simulation) neverReleased(m *object.Meta, name string) bool {
	forecast := s.Forecasts[m.UID]
	switch {
	case config.KubernetesFinalizer(name):
		return false
	case s.settingsUnread():
		return true
	case forecast == nil:
		return !s.releasable[objectFinalizer{m.UID, name}]
	}
	_, held := cli.FinalizerHold(forecast, name)
	return held && !s.forced || !slices.Contains(forecast.Releasable, name)
}

// orderOf is when a member's deletion begins. A namespace loses its pods first, unless Sexton holds those for some
// owners.
func (s *simulation) orderOf(member *object.Meta) int {
	podsTurn := 1
	if len(s.awaited) > 0 {
		podsTurn = 2
	}
	switch {
	case member.UID == s.Subject.UID:
		return 0
	case !cli.IsNamespace(s.Subject) || s.awaited[member.UID]:
		return 1
	case cli.IsPod(member):
		return podsTurn
	}
	return podsTurn + 1
}

// followable reports whether the garbage collector can follow an object's reference to its owner.
func (s *simulation) followable(ref metav1.OwnerReference, m, owner *object.Meta) bool {
	if p := s.Policies.Kind(owner.Resource.GroupKind()); p != nil && !link.Wellformed(ref, owner, p) {
		return false
	}
	return link.Legal(m, owner) && link.KindOf(ref) == owner.Resource.GroupKind()
}

// mayOutliveCRD reports whether only the garbage collector would delete an object whose owner's CRD is deleted.
// The collector can follow no reference once the CRD has gone.
func (s *simulation) mayOutliveCRD(m, owner *object.Meta) bool {
	if s.forced || !cli.Is(s.Subject, kube.CRDs) || !s.isMember[owner.UID] {
		return false
	}
	return s.LackOn(m, cli.ToDelete) != ""
}

// dependsOn has the unknowns that decide whether an object goes. One does if two runs differ only in that unknown,
// and the object goes in just one of them.
func (s *simulation) dependsOn(m *object.Meta) (unknowns scenario) {
	for _, a := range s.runs {
		for _, b := range s.runs {
			difference := a.scenario ^ b.scenario
			if bits.OnesCount8(uint8(difference)) == 1 && a.deletes(m.UID) != b.deletes(m.UID) {
				unknowns |= difference
			}
		}
	}
	return unknowns
}

const settingsDecide = "it depends on settings that could not be read"

// fate returns the section for an object that goes in some run, and what to say of the object there.
func (s *simulation) fate(m *object.Meta) (section report.Reason, f report.Finding) {
	goes := s.firstRunDeleting(m.UID).finding(m)
	outlivesCRDOf := func(owner *object.Meta) bool { return s.mayOutliveCRD(m, owner) && link.PointsAt(m, owner.UID) }
	switch unknowns := s.dependsOn(m); {
	case unknowns == 0:
		return report.Collected, goes
	case unknowns == finalizersStay:
		return report.Deferred, goes
	case s.settingsUnread():
		return report.Unknown, report.About(m, report.SettingsUnread, settingsDecide)
	case slices.ContainsFunc(s.Members, outlivesCRDOf):
		return report.Uncertain, report.About(m, report.NotAllowed, "it stays if the CRD goes before the garbage "+
			"collector follows its reference: Sexton "+s.LackOn(m, cli.ToDelete))
	case unknowns.has(releasesNeeded):
		return report.Uncertain, report.About(m, report.Reason(v1alpha1.ReasonVolume),
			"it goes if the operator finishes and leaves its reference on. "+
				"If Sexton has to release, it detaches it first")
	case unknowns.has(finalizersStay):
		return report.Uncertain, report.About(m, report.Race,
			"it goes at the latest when an owner that is held has gone, and the garbage collector may take it before")
	}
	return report.Uncertain, report.About(m, report.Race,
		"the garbage collector may follow its reference before that is taken off")
}

// reasonsToStay lists the objects around an owner that goes, each with why it would stay.
func (s *simulation) reasonsToStay(owner *object.Meta) (findings []report.Finding) {
	stays := func(m *object.Meta, reason v1alpha1.Reason, message string) {
		findings = append(findings, report.About(m, report.Reason(reason), message))
	}
	if forecast := s.Forecasts[owner.UID]; forecast != nil {
		if s.forced {
			for _, data := range forecast.Kept {
				stays(data.Meta, v1alpha1.ReasonVolume, data.WhyKept())
			}
		}
		for _, d := range forecast.Dependents {
			if !d.Goes() {
				findings = append(findings, report.Explained(d.Meta, d.Explanation))
			}
		}
	}
	for _, m := range s.referrers[owner.UID] {
		switch ref, referenced := m.ReferenceTo(owner.UID); {
		case !referenced && !s.settingsUnread(): // It has only a link, so the forecast speaks for it.
		case s.runs[0].orphans(owner):
			stays(m, v1alpha1.ReasonOrphaned, "the deletion asked that dependents stay.")
		case !s.followable(ref, m, owner):
			stays(m, v1alpha1.ReasonNotCovered, "Kubernetes cannot follow its reference, and Sexton does not collect "+
				m.Resource.String()+" for its owner's kind")
		default:
			stays(m, v1alpha1.ReasonOtherOwner, "it has another owner.")
		}
	}
	return findings
}

// certainReasons keep an object whatever the settings say.
var certainReasons = []report.Reason{report.Reason(v1alpha1.ReasonOrphaned), report.Reason(v1alpha1.ReasonKeepMark)}

// sections lists what goes and what stays. It leaves out the subject, and in a release all members, which the plan
// has listed already.
func (s *simulation) sections() []report.Finding {
	bySection := map[report.Reason][]report.Finding{}
	var staying []report.Finding
	for _, m := range s.going {
		leftOut := s.isMember[m.UID] && (s.forced || m.UID == s.Subject.UID)
		if !leftOut {
			section, f := s.fate(m)
			for _, content := range s.inside[m.UID] {
				f.Details = append(f.Details, report.About(content, report.Content, "goes with the "+m.Resource.Kind))
			}
			bySection[section] = append(bySection[section], f)
		}
		staying = append(staying, s.reasonsToStay(m)...)
	}
	for _, m := range s.notCovered {
		staying = append(staying, cli.NotCoveredByRule(m))
	}

	listed := uidsOf(s.going)
	for _, f := range staying {
		uid := f.Objects[0].UID
		if listed[uid] {
			continue
		}
		listed[uid] = true
		section := report.Kept
		if s.settingsUnread() && !slices.Contains(certainReasons, f.Reason) {
			section = report.Unknown
			f = report.Finding{Reason: report.SettingsUnread, Message: settingsDecide, Objects: f.Objects}
		}
		bySection[section] = append(bySection[section], f)
	}

	section := func(reason report.Reason, heading string) []report.Finding {
		slices.SortStableFunc(bySection[reason], func(a, b report.Finding) int { return cmp.Compare(a.Order, b.Order) })
		return report.Section(reason, heading, bySection[reason])
	}
	return slices.Concat(
		section(report.Collected, "deletes"),
		section(report.Deferred, "deletes only after an owner that is held has gone"),
		section(report.Uncertain, "may delete"),
		section(report.Unknown, "cannot tell what becomes of"),
		section(report.Kept, "keeps"),
	)
}
