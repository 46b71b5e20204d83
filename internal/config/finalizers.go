package config

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

// Protection is why a finalizer may not be released.
type Protection int

const (
	// Unprotected finalizers may be released.
	Unprotected Protection = iota
	// ProtectedByKubernetes is final: no setting lifts it.
	ProtectedByKubernetes
	// ProtectedBySetting is on the kind's protect-finalizers.
	ProtectedBySetting
	// ProtectedByDefault guards data or billed infrastructure, or is another project's
	// in a domain of Kubernetes', until allow-finalizers names it.
	ProtectedByDefault
)

// Protection says whether and why a finalizer is protected.
func (s *Settings) Protection(finalizer string) Protection {
	switch {
	case KubernetesFinalizer(finalizer):
		return ProtectedByKubernetes
	case slices.ContainsFunc(s.ProtectFinalizers, func(entry Glob) bool { return entry.protects(finalizer) }):
		return ProtectedBySetting
	case inDomains(finalizer, kubernetesDomains) && !matchAny(s.allowedInKubernetesDomains(), finalizer),
		guarded(finalizer) && !matchAny(s.AllowFinalizers, finalizer):
		return ProtectedByDefault
	}
	return Unprotected
}

// protects reads an entry of protect-finalizers generously, because a miss ends in a release. Case is
// ignored, either side of the finalizer's slash is enough, and a domain covers those under it.
// The lists that permit a release match exactly instead.
func (g Glob) protects(finalizer string) bool {
	entry := Glob(strings.ToLower(string(g)))
	finalizer = strings.ToLower(finalizer)
	domain, name, hasName := strings.Cut(finalizer, "/")
	if entry.Match(finalizer) || hasName && entry.Match(name) {
		return true
	}
	entryDomain := Glob(strings.TrimSuffix(string(entry), "/*"))
	return entryDomain.Match(domain) || ("*." + entryDomain).Match(domain)
}

// KubernetesFinalizer reports whether a finalizer is Kubernetes' own, and so never released.
func KubernetesFinalizer(finalizer string) bool { return matchAny(kubernetesFinalizers, finalizer) }

func guarded(finalizer string) bool {
	return inDomains(finalizer, guardedDomains) || slices.Contains(guardedFinalizers, finalizer)
}

// allowedInKubernetesDomains are the entries of allow-finalizers that spell out such a
// domain. A bare * must not reach a finalizer that a later Kubernetes brings.
func (s *Settings) allowedInKubernetesDomains() []Glob {
	return slices.DeleteFunc(slices.Clone(s.AllowFinalizers), func(entry Glob) bool { return !entry.namesKubernetesDomain() })
}

func (g Glob) namesKubernetesDomain() bool {
	return slices.ContainsFunc(kubernetesDomains, func(domain string) bool { return strings.Contains(string(g), domain) })
}

// checkAllowedFinalizers warns of each entry that asks for what is never released.
func (p *Policy) checkAllowedFinalizers() {
	for _, entry := range p.AllowFinalizers {
		covered := slices.IndexFunc(kubernetesFinalizers, func(own Glob) bool { return entry.Match(string(own)) })
		switch {
		case KubernetesFinalizer(string(entry)):
			p.warn("%s: %s is Kubernetes' own, and is never released", v1alpha1.AllowFinalizersKey, quote(string(entry)))
		case covered >= 0 && entry.namesKubernetesDomain():
			p.warn("%s: %s also matches Kubernetes' own finalizers, such as %s, which are never released",
				v1alpha1.AllowFinalizersKey, quote(string(entry)), kubernetesFinalizers[covered])
		}
	}
}

func inDomains(finalizer string, domains []string) bool {
	host, _, _ := strings.Cut(strings.ToLower(finalizer), "/")
	return slices.ContainsFunc(domains, func(domain string) bool {
		return host == domain || strings.HasSuffix(host, "."+domain)
	})
}

// OperatorFinalizers are those that go first: all but Sexton's own, and the
// two with which the garbage collector carries out a propagation policy.
func OperatorFinalizers(m *object.Meta) []string {
	var names []string
	for _, name := range m.Finalizers {
		if name != v1alpha1.Finalizer && name != v1alpha1.NeededFinalizer && name != metav1.FinalizerOrphanDependents &&
			name != metav1.FinalizerDeleteDependents && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}
