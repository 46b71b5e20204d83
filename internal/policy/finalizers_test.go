package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"sexton.dev/sexton/internal/policy"
)

const gatewayFinalizer = "gateway-exists-finalizer.gateway.networking.k8s.io"

func TestFinalizersAreProtectedOnDomainBoundaries(t *testing.T) {
	for want, names := range map[policy.Protection][]string{
		policy.ProtectedByKubernetes: {
			"kubernetes", "orphan", "foregroundDeletion", "kubernetes.io/pvc-protection", "service.kubernetes.io/load-balancer-cleanup",
			"customresourcecleanup.apiextensions.k8s.io", "snapshot.storage.kubernetes.io/x", "external-attacher/ebs-csi-aws-com",
		},
		policy.ProtectedByDefault: {
			"cephcluster.ceph.rook.io", "ceph.rook.io/disaster-protection", "service.k8s.aws/resources", "finalizers.rds.services.k8s.aws/DBInstance",
			"networking.gke.io/ingress-finalizer", "gke.networking.io/l4-ilb-v2", "cnrm.cloud.google.com/finalizer", "serviceoperator.azure.com/finalizer",
			"finalizer.managedresource.crossplane.io", "cluster.cluster.x-k8s.io", "karpenter.sh/termination",
			"objectbucket.io/finalizer", "longhorn.io", "finalizers.tf.contrib.fluxcd.io", "workspace.app.terraform.io/finalizer",
			"machine.machine.openshift.io", "hive.openshift.io/deprovision", "mongodbatlas/finalizer", gatewayFinalizer, "example.kubernetes.io/x",
		},
		policy.Unprotected: {
			"cache.example.com/cleanup", "redisFinalizer", "kueue.x-k8s.io/managed", "notk8s.io/x", "k8s.io.example.com/x",
			"example.com/kubernetes.io", "kubernetes-operator", "orphan.example.com", "mycrossplane.io", "route.openshift.io/x", "mongodbatlas/other",
		},
	} {
		for _, name := range names {
			if got := enforced().Protection(name); got != want {
				t.Errorf("%s: protection %v, want %v", name, got, want)
			}
		}
	}
}

func TestAllowFinalizersLiftsOnlyTheDefaultProtection(t *testing.T) {
	p := enforced("allow-finalizers=*", "protect-finalizers=*.example.com/*, cephblockpool.*")
	for name, want := range map[string]policy.Protection{
		"cephcluster.ceph.rook.io":     policy.Unprotected,
		"cephblockpool.ceph.rook.io":   policy.ProtectedBySetting,
		"cache.example.com/cleanup":    policy.ProtectedBySetting,
		"kubernetes.io/pvc-protection": policy.ProtectedByKubernetes,
	} {
		if got := p.Protection(name); got != want {
			t.Errorf("%s: protection %v, want %v", name, got, want)
		}
	}
}

func TestFinalizerInADomainOfKubernetesIsAllowedOnlyByAnEntryThatSpellsItOut(t *testing.T) {
	for entry, want := range map[string]policy.Protection{
		gatewayFinalizer:              policy.Unprotected,
		"*.gateway.networking.k8s.io": policy.Unprotected,
		"*k8s.io*":                    policy.Unprotected,
		"*":                           policy.ProtectedByDefault,
		"*.io":                        policy.ProtectedByDefault,
		"gateway-*, other.k8s.io/x":   policy.ProtectedByDefault,
	} {
		if got := enforced("allow-finalizers=" + entry).Protection(gatewayFinalizer); got != want {
			t.Errorf("%s: protection %v, want %v", entry, got, want)
		}
	}
}

func TestAllowingWhatIsNeverReleasedDrawsAWarning(t *testing.T) {
	for entry, want := range map[string]bool{
		"kubernetes.io/pvc-protection": true, "orphan": true, "external-attacher/ebs": true, "kubernetes.io/*": true,
		"*": false, gatewayFinalizer: false, "*.ceph.rook.io": false,
	} {
		p := enforced("allow-finalizers=" + entry)
		if warned := strings.Contains(fmt.Sprint(p.Warnings), "never released"); warned != want || p.Mode != policy.Enforce {
			t.Errorf("%s: mode %v, warnings %q", entry, p.Mode, p.Warnings)
		}
		if got := p.Protection("kubernetes.io/pvc-protection"); got != policy.ProtectedByKubernetes {
			t.Errorf("%s: protection %v", entry, got)
		}
	}
}
