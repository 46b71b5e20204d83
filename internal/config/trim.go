package config

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

// relevantAnnotations are those that decisions read. Trim drops all others, so a new kind of evidence needs its
// key here.
var relevantAnnotations = func() map[string]bool {
	keys := map[string]bool{}
	for _, key := range []string{
		v1alpha1.KeepKey, v1alpha1.PausedKey, v1alpha1.OwnerKey, v1alpha1.AllowDeleteKey,
		v1alpha1.UnlinkedKey, v1alpha1.DeferredLinksKey, v1alpha1.RepairedKey, v1alpha1.AddedByKey,
		v1alpha1.WitnessOfKey, v1alpha1.WitnessSealKey, v1alpha1.RestoredFromKey, v1alpha1.TeardownKey,
		clusterctlMoveAnnotation, argoTrackingID,
		SDKResource, SDKType, JavaSDKName, JavaSDKNamespace, JavaSDKType,
	} {
		keys[key] = true
	}
	for _, m := range slices.Concat(keepMarks, pauseMarks) {
		keys[m.key] = true
	}
	return keys
}()

// Trim keeps of an object's metadata what decisions need.
func Trim(resource *object.Resource, from metav1.Object) *object.Meta {
	unknown := func(key string) bool { return isUnknownKey(key, ObjectKeys.Annotations) }
	m := object.Trim(resource, from, func(key string) bool { return relevantAnnotations[key] || unknown(key) })
	for key, value := range m.Annotations {
		if unknown(key) {
			m.Annotations[key] = "" // The value of an unknown key may be large, and means nothing.
		} else if len(value) > longestValue {
			m.Annotations[key] = shortened(m, key, value)
		}
	}
	m.FinalizersInGit = finalizersInGit(m, from.GetAnnotations()[lastAppliedAnnotation])
	m.App = appOf(m, from.GetAnnotations())
	return m
}

// How much of an annotation Trim keeps.
const (
	// longestValue is more than any name takes.
	longestValue = 1 << 10
	// longestList is for the lists that Sexton itself writes.
	longestList = 16 << 10
)

// shortened stands in for a long value. Another tool's mark keeps its meaning. Any other value becomes
// unreadable, so that sexton.dev/owner names no owner, and sexton.dev/keep and sexton.dev/paused count as true.
func shortened(m *object.Meta, key, value string) string {
	if (key == v1alpha1.AddedByKey || key == v1alpha1.DeferredLinksKey) && len(value) <= longestList {
		return value
	}
	for _, k := range slices.Concat(keepMarks, pauseMarks) {
		if k.key == key && !k.label && k.on(m) {
			return strings.Join(k.values, ",")
		}
	}
	return fmt.Sprintf("(%d bytes)", len(value))
}

// ReadsContent reports whether the kind's settings look beyond its objects' metadata.
func (p *Policy) ReadsContent() bool {
	return len(p.Paths()) > 0 || p.KeepIf != nil || p.Mode > Off
}

// TrimWhole is Trim for an object that was read with its content.
func (p *Policy) TrimWhole(whole *unstructured.Unstructured) *object.Meta {
	m := Trim(p.Resource, whole)
	m.Fields = object.FieldsOf(whole, p.Paths())
	m.Mentions = p.mentionsIn(whole)
	if p.KeepIf != nil {
		if keep, err := p.KeepIf.Eval(whole.Object); err == nil && !keep {
			m.FalseKeepIf = p.KeepIf.String()
		}
	}
	protected, err := p.ProtectIf.Eval(whole.Object)
	m.Protected = protected || err != nil
	return m
}
