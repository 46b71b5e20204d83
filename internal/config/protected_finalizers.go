package config

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

// kubernetesFinalizers are those of Kubernetes' own controllers and of its CSI sidecars.
var kubernetesFinalizers = []Glob{
	"kubernetes",
	"orphan",
	"foregroundDeletion",
	"customresourcecleanup.apiextensions.k8s.io",
	"kubernetes.io/pvc-protection",
	"kubernetes.io/pv-protection",
	"kubernetes.io/vac-protection",
	"kubernetes.io/pv-controller",
	"batch.kubernetes.io/job-tracking",
	"scheduling.k8s.io/podgroup-protection",
	"service.kubernetes.io/load-balancer-cleanup",
	"networking.k8s.io/service-cidr-finalizer",
	"resource.kubernetes.io/delete-protection",
	"dra.k8s.io/delete-protection",
	"external-attacher/*",
	"external-provisioner.volume.kubernetes.io/finalizer",
	"provisioner.storage.kubernetes.io/*",
	"snapshot.storage.kubernetes.io/*",
	"groupsnapshot.storage.kubernetes.io/*",
}

// kubernetesDomains also hold other projects' finalizers, such as the Gateway API's.
var kubernetesDomains = []string{"kubernetes.io", "k8s.io"}

// Finalizers that guard data or billed infrastructure, and so are ProtectedByDefault. Another project's go here.
var (
	guardedDomains = []string{
		"ceph.rook.io", "objectbucket.io", "longhorn.io", "zfs.openebs.io",
		"lvm.openebs.io", "topolvm.io", "trident.netapp.io",
		"eks.amazonaws.com", "database.oracle.com", "finalizers.aiven.io", "kaito.sh",
		"k8s.aws", "gke.io", "gke.networking.io", "cnrm.cloud.google.com",
		"serviceoperator.azure.com", "azure.microsoft.com", "finalizers.oci.oracle.com",
		"crossplane.io", "finalizers.tf.contrib.fluxcd.io", "app.terraform.io", "finalizer.stack.pulumi.com",
		"cluster.x-k8s.io", "karpenter.sh", "karpenter.azure.com", "baremetalhost.metal3.io", "machine.sapcloud.io",
		"machine.openshift.io", "hive.openshift.io", "hypershift.openshift.io",
	}
	guardedFinalizers = []string{"mongodbatlas/finalizer"}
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
	case inDomains(finalizer, kubernetesDomains) && !matchAny(s.allowedInKubernetesDomains(), finalizer):
		return ProtectedByDefault
	case guardsData(finalizer) && !matchAny(s.AllowFinalizers, finalizer):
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

func guardsData(finalizer string) bool {
	return inDomains(finalizer, guardedDomains) || slices.Contains(guardedFinalizers, finalizer)
}

// allowedInKubernetesDomains are the entries of allow-finalizers that spell out one of
// kubernetesDomains. A bare * must not reach a finalizer that a later Kubernetes brings.
func (s *Settings) allowedInKubernetesDomains() []Glob {
	return slices.DeleteFunc(slices.Clone(s.AllowFinalizers), func(entry Glob) bool {
		return !entry.namesKubernetesDomain()
	})
}

func (g Glob) namesKubernetesDomain() bool {
	return slices.ContainsFunc(kubernetesDomains, func(domain string) bool {
		return strings.Contains(string(g), domain)
	})
}

// checkAllowedFinalizers warns of each entry that asks for what is never released.
func (p *Policy) checkAllowedFinalizers() {
	for _, entry := range p.AllowFinalizers {
		covered := slices.IndexFunc(kubernetesFinalizers, func(own Glob) bool { return entry.Match(string(own)) })
		switch {
		case KubernetesFinalizer(string(entry)):
			p.warn("%s: %s is Kubernetes' own, and is never released",
				v1alpha1.AllowFinalizersKey, quote(string(entry)))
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

// nonOperatorFinalizers are Sexton's own, and the two with which the garbage collector carries out a
// propagation policy.
var nonOperatorFinalizers = []string{
	v1alpha1.Finalizer,
	v1alpha1.NeededFinalizer,
	metav1.FinalizerOrphanDependents,
	metav1.FinalizerDeleteDependents,
}

// OperatorFinalizer reports whether a finalizer must go before Sexton collects.
func OperatorFinalizer(name string) bool { return !slices.Contains(nonOperatorFinalizers, name) }

// MaxFinalizers is how many operators' finalizers Sexton follows on one object. Each has an operator to look up,
// an entry in the record and a release of its own, so thousands would take the time of everybody else's deletions.
const MaxFinalizers = 64

// OperatorFinalizers lists, once each, the finalizers of an object that must go before Sexton collects.
// If the object has TooManyFinalizers, it lists only the first of them.
func OperatorFinalizers(m *object.Meta) []string {
	var names []string
	count := 0
	for _, name := range m.Finalizers {
		if !OperatorFinalizer(name) {
			continue
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
		count++
		if count == MaxFinalizers {
			break
		}
	}
	return names
}

// TooManyFinalizers reports whether an object has more operators' finalizers than MaxFinalizers.
func TooManyFinalizers(m *object.Meta) bool {
	count := 0
	return len(m.Finalizers) > MaxFinalizers && slices.ContainsFunc(m.Finalizers, func(name string) bool {
		if OperatorFinalizer(name) {
			count++
		}
		return count > MaxFinalizers
	})
}
