package config_test

import (
	"fmt"
	"strings"
	"testing"

	"sexton.dev/sexton/internal/config"
)

const gatewayFinalizer = "gateway-exists-finalizer.gateway.networking.k8s.io"

func TestFinalizersAreProtectedOnDomainBoundaries(t *testing.T) {
	for want, names := range map[config.Protection][]string{
		config.ProtectedByKubernetes: {
			"kubernetes", "orphan", "foregroundDeletion", "customresourcecleanup.apiextensions.k8s.io",
			"kubernetes.io/pvc-protection", "service.kubernetes.io/load-balancer-cleanup",
			"snapshot.storage.kubernetes.io/x", "external-attacher/ebs-csi-aws-com",
		},
		config.ProtectedByDefault: {
			// Storage and databases.
			"cephcluster.ceph.rook.io", "ceph.rook.io/disaster-protection", "objectbucket.io/finalizer",
			"longhorn.io", "trident.netapp.io", "lvm.openebs.io/finalizer", "topolvm.io/logicalvolume",
			"mongodbatlas/finalizer", "database.oracle.com/CDBfinalizer", "finalizers.aiven.io/delete-remote-resource",
			// Cloud resources.
			"service.k8s.aws/resources", "finalizers.rds.services.k8s.aws/DBInstance",
			"networking.gke.io/ingress-finalizer", "gke.networking.io/l4-ilb-v2", "cnrm.cloud.google.com/finalizer",
			"serviceoperator.azure.com/finalizer", "finalizer.managedresource.crossplane.io",
			"finalizers.tf.contrib.fluxcd.io", "workspace.app.terraform.io/finalizer",
			// Machines and clusters.
			"cluster.cluster.x-k8s.io", "karpenter.sh/termination", "workspace.finalizer.kaito.sh",
			"machine.machine.openshift.io", "hive.openshift.io/deprovision",
			"clusters.anywhere.eks.amazonaws.com/finalizer",
			// Other projects in Kubernetes' domains.
			gatewayFinalizer, "example.kubernetes.io/x",
		},
		config.Unprotected: {
			"cache.example.com/cleanup", "redisFinalizer", "kueue.x-k8s.io/managed", "notk8s.io/x",
			"k8s.io.example.com/x", "example.com/kubernetes.io", "kubernetes-operator", "orphan.example.com",
			"mycrossplane.io", "route.openshift.io/x", "mongodbatlas/other",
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
	for name, want := range map[string]config.Protection{
		"cephcluster.ceph.rook.io":     config.Unprotected,
		"cephblockpool.ceph.rook.io":   config.ProtectedBySetting,
		"cache.example.com/cleanup":    config.ProtectedBySetting,
		"kubernetes.io/pvc-protection": config.ProtectedByKubernetes,
	} {
		if got := p.Protection(name); got != want {
			t.Errorf("%s: protection %v, want %v", name, got, want)
		}
	}
}

func TestProtectFinalizersTakesADomainAndAnyCapitals(t *testing.T) {
	const finalizer = "cache.example.com/dropDatabase"
	for entry, want := range map[string]config.Protection{
		"cache.example.com":              config.ProtectedBySetting,
		"example.com":                    config.ProtectedBySetting,
		"*.example.com":                  config.ProtectedBySetting,
		"example.com/*":                  config.ProtectedBySetting,
		"Cache.Example.COM":              config.ProtectedBySetting,
		"Cache.Example.com/DropDatabase": config.ProtectedBySetting,
		"cache.example.com/dropdatabase": config.ProtectedBySetting,
		"dropDatabase":                   config.ProtectedBySetting,
		"ample.com":                      config.Unprotected,
		"cache.example":                  config.Unprotected,
		"other.example.com":              config.Unprotected,
		"cache.example.com/other":        config.Unprotected,
	} {
		p := enforced("protect-finalizers=" + entry)
		if got := p.Protection(finalizer); got != want || len(p.Errors) > 0 {
			t.Errorf("%s: protection %v, want %v; errors %v", entry, got, want, p.Errors)
		}
	}
	if enforced("protect-finalizers=example.com/*").Protection("finalizer.example.com") == config.Unprotected {
		t.Error("example.com/* does not protect finalizer.example.com")
	}
}

func TestAllowFinalizersMatchesOnlyWhatItSpells(t *testing.T) {
	for _, entry := range []string{"topolvm.io", "logicalvolume", "topolvm.io/LogicalVolume"} {
		got := enforced("allow-finalizers=" + entry).Protection("topolvm.io/logicalvolume")
		if got != config.ProtectedByDefault {
			t.Errorf("%s: protection %v", entry, got)
		}
	}
}

func TestEntryThatCanMatchNoFinalizerIsRefusedWithTheCause(t *testing.T) {
	expectRefusal := func(key, entry, cause string) {
		t.Helper()
		p := enforced(key + "=" + entry)
		if !strings.Contains(fmt.Sprint(p.Errors), cause) || p.Mode == config.Enforce {
			t.Errorf("%s=%s: mode %v, errors %v; want a mention of %q", key, entry, p.Mode, p.Errors, cause)
		}
	}
	for _, key := range []string{"protect-finalizers", "allow-finalizers", "operator-finalizers"} {
		expectRefusal(key, "cache.example.com/", "NAME or DOMAIN/NAME")
		expectRefusal(key, "/cleanup", "NAME or DOMAIN/NAME")
		expectRefusal(key, ".example.com", "NAME or DOMAIN/NAME")
		expectRefusal(key, "cache.example.com/v1/cleanup", "NAME or DOMAIN/NAME")
		expectRefusal(key, "cache.example.com:cleanup", "NAME or DOMAIN/NAME")
		expectRefusal(key, "cache.example.com/.*", "* as the only wildcard")
	}
	expectRefusal("allow-finalizers", "Ceph.Rook.io/*", "lower case")
	expectRefusal("operator-finalizers", "Tailscale.com/finalizer", "lower case")
}

func TestFinalizerInADomainOfKubernetesIsAllowedOnlyByAnEntryThatSpellsItOut(t *testing.T) {
	for entry, want := range map[string]config.Protection{
		gatewayFinalizer:              config.Unprotected,
		"*.gateway.networking.k8s.io": config.Unprotected,
		"*k8s.io*":                    config.Unprotected,
		"*":                           config.ProtectedByDefault,
		"*.io":                        config.ProtectedByDefault,
		"gateway-*, other.k8s.io/x":   config.ProtectedByDefault,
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
		warned := strings.Contains(fmt.Sprint(p.Warnings), "never released")
		if warned != want || p.Mode != config.Enforce {
			t.Errorf("%s: mode %v, warnings %q", entry, p.Mode, p.Warnings)
		}
		if got := p.Protection("kubernetes.io/pvc-protection"); got != config.ProtectedByKubernetes {
			t.Errorf("%s: protection %v", entry, got)
		}
	}
}
