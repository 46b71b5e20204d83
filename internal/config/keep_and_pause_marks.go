package config

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

// A mark is a key with which a tool asks that an object be kept or paused.
type mark struct {
	key string
	// values are in lower case. The mark counts if it holds one of them, or, if there are none, whatever it holds.
	values []string
	// label is true for a label, and false for an annotation.
	label bool
}

// parsedAsTrue are the values that strconv.ParseBool takes for true, in lower case.
var parsedAsTrue = []string{"true", "t", "1"}

// keepMarks are how other tools ask that an object not be deleted. Another tool's is one more line here.
var keepMarks = []mark{
	{key: "helm.sh/resource-policy", values: []string{"keep"}},
	{
		key:    "argocd.argoproj.io/sync-options",
		values: []string{"prune=false", "delete=false", "prune=confirm", "delete=confirm"},
	},
	{key: "kustomize.toolkit.fluxcd.io/prune", values: []string{"disabled"}},
	{key: "kustomize.toolkit.fluxcd.io/prune", values: []string{"disabled"}, label: true},
	{key: "kustomize.toolkit.fluxcd.io/reconcile", values: []string{"disabled"}},
	{key: "kustomize.toolkit.fluxcd.io/reconcile", values: []string{"disabled"}, label: true},
	{key: "kustomize.toolkit.fluxcd.io/ssa", values: []string{"ignore"}},
	{key: "kustomize.toolkit.fluxcd.io/ssa", values: []string{"ignore"}, label: true},
	{key: "mongodb.com/atlas-resource-policy", values: []string{"keep"}},
	{key: "strimzi.io/delete-claim", values: []string{"false"}},
	{key: "services.k8s.aws/deletion-policy", values: []string{"retain"}},
	{key: "kapp.k14s.io/delete-strategy", values: []string{"orphan"}},
	{key: "cnrm.cloud.google.com/deletion-policy", values: []string{"abandon"}},
	{key: "client.lifecycle.config.k8s.io/deletion", values: []string{"detach"}},
	{key: "cli-utils.sigs.k8s.io/on-remove", values: []string{"keep"}},
	{key: "resources.gardener.cloud/keep-object", values: parsedAsTrue},
	{key: "cassandra.datastax.com/delete-pvc", values: []string{"false"}},
	{key: "controllers.aiven.io/deletion-policy", values: []string{"orphan"}},
}

// pauseMarks are how other tools ask that an object be left alone. Another tool's is one more line here.
var pauseMarks = []mark{
	{key: "cluster.x-k8s.io/paused"},
	{key: "crossplane.io/paused", values: []string{"true"}},
	{key: "strimzi.io/pause-reconciliation", values: []string{"true"}},
	{key: "cnpg.io/reconciliationLoop", values: []string{"disabled"}},
	{key: "eck.k8s.elastic.co/managed", values: []string{"false"}},
	{key: "eck.k8s.elastic.co/pause-orchestration", values: []string{"true"}},
	{key: "common.k8s.elastic.co/pause", values: []string{"true"}},
	{key: "argocd.argoproj.io/skip-reconcile", values: []string{"true"}},
	{key: "baremetalhost.metal3.io/paused"},
	{key: "mongodb.com/atlas-reconciliation-policy", values: []string{"skip"}},
	{key: "serviceoperator.azure.com/reconcile-policy", values: []string{"skip"}},
	{key: "app.terraform.io/paused", values: []string{"true"}},
	{key: "hive.openshift.io/reconcile-pause", values: parsedAsTrue},
	{key: "fluxcd.controlplane.io/reconcile", values: []string{"disabled"}},
	{key: "redis.opstreelabs.in/skip-reconcile", values: []string{"true"}},
	{key: "rediscluster.opstreelabs.in/skip-reconcile", values: []string{"true"}},
	{key: "redisreplication.opstreelabs.in/skip-reconcile", values: []string{"true"}},
	{key: "redissentinel.opstreelabs.in/skip-reconcile", values: []string{"true"}},
	{key: "rabbitmq.com/pauseReconciliation", values: []string{"true"}, label: true},
	{key: "ceph.rook.io/do-not-reconcile", label: true},
	{key: "do_not_reconcile", values: []string{"true"}, label: true},
}

// KeepMark returns the key that asks for the object to be spared, if one does.
func KeepMark(m *object.Meta) (string, bool) { return findMark(m, v1alpha1.KeepKey, keepMarks) }

// PauseMark returns the key that asks for the object to be left alone, if one does.
func PauseMark(m *object.Meta) (string, bool) { return findMark(m, v1alpha1.PausedKey, pauseMarks) }

// PauseMark returns what pauses an owner of the kind, if anything does. Any UnknownKey pauses an owner.
// The policy must be the one In the owner's namespace.
func (p *Policy) PauseMark(owner *object.Meta) (string, bool) {
	if unknown, found := p.UnknownKeyOn(owner); found {
		return unknown.String(), true
	}
	if key, marked := PauseMark(owner); marked || p.Pause == NotPaused {
		return key, marked
	}
	return p.Pause.String(), true
}

// OtherToolsPause returns the key with which another tool asks for the object to be left alone, if one does.
func OtherToolsPause(m *object.Meta) (string, bool) { return firstOn(m, pauseMarks) }

func firstOn(m *object.Meta, marks []mark) (string, bool) {
	for _, candidate := range marks {
		if candidate.on(m) {
			return candidate.key, true
		}
	}
	return "", false
}

// findMark looks for Sexton's own key, and then for other tools' marks.
// An UnknownKey counts as both a keep and a pause, since nothing shows which was meant.
func findMark(m *object.Meta, own string, others []mark) (string, bool) {
	for _, candidate := range []mark{{key: own}, {key: own, label: true}} {
		if value, set := candidate.value(m); set && isOn(value) {
			return own, true
		}
	}
	if key, found := firstOn(m, others); found {
		return key, true
	}
	unknown, found := UnknownKeyOn(m)
	return unknown.Key, found
}

func (k mark) value(m *object.Meta) (string, bool) {
	if k.label {
		return m.Labels.Get(k.key)
	}
	value, set := m.Annotations[k.key]
	return value, set
}

func (k mark) on(m *object.Meta) bool {
	value, set := k.value(m)
	if !set || len(k.values) == 0 {
		return set
	}
	entries := strings.Split(strings.Join(strings.Fields(normalize(value)), ""), ",")
	return slices.ContainsFunc(entries, func(entry string) bool { return slices.Contains(k.values, entry) })
}

// Orphaning reports whether the owner's own metadata asks that its dependents stay.
func Orphaning(owner *object.Meta) bool {
	_, moving := owner.Annotations[clusterctlMoveAnnotation]
	return moving || owner.HasFinalizer(metav1.FinalizerOrphanDependents)
}

// DeleteAllowed reports whether an object is marked to be deleted in spite of the guard.
func DeleteAllowed(m *object.Meta) bool {
	allowed, err := parseBool(m.Annotations[v1alpha1.AllowDeleteKey])
	return allowed && err == nil
}
