package enable

import (
	"slices"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/protect"
)

// reach says what the marks do beyond the request, since a mode holds for a whole kind or a whole namespace.
// Each finding is about one object.
func (r *request) reach() []report.Finding {
	return slices.Concat(r.reachOfKinds(), r.reachInClusterScope(), r.reachOfNamespaces())
}

// reachOfKinds lists the enforcing namespaces where the kinds' new mode may come as a surprise.
func (r *request) reachOfKinds() (findings []report.Finding) {
	var begins, ends, goesOn bool
	for _, p := range r.kinds {
		was := p.OptIn == v1alpha1.ModeEnforce
		will := r.modeFor(p) == v1alpha1.ModeEnforce
		begins = begins || will && !was
		ends = ends || was && !will
		goesOn = goesOn || was && will && r.mode == ""
	}
	for _, namespace := range r.Policies.Namespaces() {
		chosen := slices.ContainsFunc(r.namespaces, func(n config.Namespace) bool { return n.Name == namespace.Name })
		about := func(message string) {
			findings = append(findings, report.About(protect.Identify(namespace), report.SettingsWarning, message))
		}
		switch {
		case !enforces(namespace):
		case chosen && goesOn:
			about("Sexton goes on enforcing here, unless you give --mode audit")
		case !chosen && begins:
			about("already opted in to enforce, so these kinds begin to enforce here too")
		case !chosen && ends:
			about("these kinds stop enforcing here too")
		}
	}
	return findings
}

// reachInClusterScope lists the kinds that begin to enforce, and that no choice of namespaces limits.
func (r *request) reachInClusterScope() (findings []report.Finding) {
	for _, p := range r.kinds {
		if !p.Resource.Namespaced && p.OptIn != v1alpha1.ModeEnforce && r.modeFor(p) == v1alpha1.ModeEnforce {
			findings = append(findings, report.About(kube.CRDOf(p), report.SettingsWarning,
				"cluster-scoped, so it begins to enforce in the whole cluster"))
		}
	}
	return findings
}

// reachOfNamespaces lists what else begins to enforce once the chosen namespaces do.
func (r *request) reachOfNamespaces() (findings []report.Finding) {
	if r.mode != v1alpha1.ModeEnforce || len(r.namespaceMarks()) == 0 {
		return nil
	}
	for _, p := range r.Policies.Active() {
		if p.OptIn == v1alpha1.ModeEnforce && !slices.Contains(r.kinds, p) {
			findings = append(findings, report.About(kube.CRDOf(p), report.SettingsWarning,
				"already opted in to enforce, so it begins to enforce in these namespaces too"))
		}
	}
	if r.Policies.HasOperatorsWithoutKind() {
		for _, mark := range r.namespaceMarks() {
			findings = append(findings, report.About(mark.On, report.SettingsWarning,
				"the chart's value operators begins to count here too"))
		}
	}
	return findings
}
