package config_test

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/test/fixture"
)

// marked makes an object from "KEY=VALUE", an annotation, or from "label KEY=VALUE".
func marked(mark string) (m *object.Meta, key string) {
	change := fixture.Annotation
	if rest, isLabel := strings.CutPrefix(mark, "label "); isLabel {
		mark, change = rest, fixture.Label
	}
	key, value, _ := strings.Cut(mark, "=")
	return fixture.Object(fixture.ConfigMap, "shop/cache", change(key, value)), key
}

func checkMarks(t *testing.T, find func(*object.Meta) (string, bool), marks map[string]bool) {
	t.Helper()
	for mark, want := range marks {
		m, wantKey := marked(mark)
		if key, got := find(m); got != want || got && key != wantKey {
			t.Errorf("%s: got %q, %t; want %t", mark, key, got, want)
		}
	}
}

func TestKeepMarksOfEveryToolCount(t *testing.T) {
	checkMarks(t, config.KeepMark, map[string]bool{
		"sexton.dev/keep=true":         true,
		"sexton.dev/keep= True ":       true,
		"sexton.dev/keep=ture":         true,
		"sexton.dev/keep=":             true,
		"label sexton.dev/keep=true":   true,
		"sexton.dev/keep=false":        false,
		"sexton.dev/paused=true":       false,
		"helm.sh/resource-policy=keep": true,
		"helm.sh/resource-policy=":     false,

		"argocd.argoproj.io/sync-options=Prune=false":                  true,
		"argocd.argoproj.io/sync-options=Validate=false, Delete=false": true,
		"argocd.argoproj.io/sync-options=Prune=confirm,Replace=true":   true,
		"argocd.argoproj.io/sync-options=Delete=confirm":               true,
		"argocd.argoproj.io/sync-options=PruneLast=false":              false,
		"kustomize.toolkit.fluxcd.io/prune=disabled":                   true,
		"label kustomize.toolkit.fluxcd.io/prune=Disabled":             true,
		"kustomize.toolkit.fluxcd.io/prune=enabled":                    false,
		"kustomize.toolkit.fluxcd.io/reconcile=disabled":               true,
		"kustomize.toolkit.fluxcd.io/reconcile=enabled":                false,
		"kustomize.toolkit.fluxcd.io/ssa=Ignore":                       true,
		"kustomize.toolkit.fluxcd.io/ssa=Merge":                        false,
		"mongodb.com/atlas-resource-policy=keep":                       true,
		"mongodb.com/atlas-resource-policy=delete":                     false,
		"strimzi.io/delete-claim=false":                                true,
		"strimzi.io/delete-claim=true":                                 false,
		"services.k8s.aws/deletion-policy=retain":                      true,
		"kapp.k14s.io/delete-strategy=orphan":                          true,
		"cnrm.cloud.google.com/deletion-policy=abandon":                true,
		"client.lifecycle.config.k8s.io/deletion=detach":               true,
		"cli-utils.sigs.k8s.io/on-remove=keep":                         true,
		"resources.gardener.cloud/keep-object=true":                    true,
		"resources.gardener.cloud/keep-object=1":                       true,
		"resources.gardener.cloud/keep-object=false":                   false,
		"cassandra.datastax.com/delete-pvc=false":                      true,
		"cassandra.datastax.com/delete-pvc=true":                       false,
		"controllers.aiven.io/deletion-policy=Orphan":                  true,
		"controllers.aiven.io/deletion-policy=Delete":                  false,
	})
}

func TestPauseMarksOfEveryToolCount(t *testing.T) {
	checkMarks(t, config.PauseMark, map[string]bool{
		"sexton.dev/paused=TRUE":                      true,
		"sexton.dev/paused=false":                     false,
		"sexton.dev/keep=true":                        false,
		"cluster.x-k8s.io/paused=":                    true,
		"cluster.x-k8s.io/paused=false":               true,
		"crossplane.io/paused=true":                   true,
		"crossplane.io/paused=false":                  false,
		"strimzi.io/pause-reconciliation=true":        true,
		"cnpg.io/reconciliationLoop=disabled":         true,
		"eck.k8s.elastic.co/managed=false":            true,
		"eck.k8s.elastic.co/managed=true":             false,
		"argocd.argoproj.io/skip-reconcile=true":      true,
		"label rabbitmq.com/pauseReconciliation=true": true,
		"label ceph.rook.io/do-not-reconcile=":        true,
		"label do_not_reconcile=true":                 true,
		"label do_not_reconcile=false":                false,
		"baremetalhost.metal3.io/paused=":             true,
		"app.terraform.io/paused=true":                true,
		"app.terraform.io/paused=false":               false,

		"mongodb.com/atlas-reconciliation-policy=skip":        true,
		"serviceoperator.azure.com/reconcile-policy=skip":     true,
		"serviceoperator.azure.com/reconcile-policy=manage":   false,
		"eck.k8s.elastic.co/pause-orchestration=true":         true,
		"common.k8s.elastic.co/pause=true":                    true,
		"common.k8s.elastic.co/pause=false":                   false,
		"hive.openshift.io/reconcile-pause=True":              true,
		"hive.openshift.io/reconcile-pause=false":             false,
		"fluxcd.controlplane.io/reconcile=disabled":           true,
		"fluxcd.controlplane.io/reconcile=enabled":            false,
		"redis.opstreelabs.in/skip-reconcile=true":            true,
		"rediscluster.opstreelabs.in/skip-reconcile=true":     true,
		"redisreplication.opstreelabs.in/skip-reconcile=true": true,
		"redissentinel.opstreelabs.in/skip-reconcile=true":    true,
		"redissentinel.opstreelabs.in/skip-reconcile=false":   false,
	})
}

func TestLongAnnotationCostsNoMemoryAndStillProtects(t *testing.T) {
	const options = "argocd.argoproj.io/sync-options"
	padding := strings.Repeat("Other=true,", 20_000)
	for _, c := range []struct {
		key, value   string
		kept, paused bool
	}{
		{options, padding + "Prune=false", true, false},
		{options, padding, false, false},
		{v1alpha1.KeepKey, padding, true, false},
		{v1alpha1.OwnerKey, padding, false, false},
		{v1alpha1.AddedByKey, padding, false, false},
		{"cluster.x-k8s.io/paused", padding, false, true},
	} {
		m := config.Trim(fixture.ConfigMap, &metav1.ObjectMeta{Annotations: map[string]string{c.key: c.value}})
		_, kept := config.KeepMark(m)
		_, paused := config.PauseMark(m)
		if kept != c.kept || paused != c.paused || len(m.Annotations[c.key]) > 100 {
			t.Errorf("%s: kept %t, paused %t, holds %d bytes", c.key, kept, paused, len(m.Annotations[c.key]))
		}
	}
}
