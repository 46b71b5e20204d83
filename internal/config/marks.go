package config

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

var relevantAnnotations = func() map[string]bool {
	keys := map[string]bool{}
	for _, key := range []string{
		v1alpha1.KeepKey, v1alpha1.PausedKey, v1alpha1.OwnerKey, v1alpha1.UnlinkedKey, v1alpha1.AddedByKey, v1alpha1.AllowDeleteKey,
		v1alpha1.WitnessOfKey, v1alpha1.WitnessSealKey, v1alpha1.DeferredLinksKey, movingAnnotation, argoTrackingID,
		v1alpha1.RestoredFromKey, v1alpha1.TeardownKey, v1alpha1.RepairedKey,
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
	mistake := func(key string) bool { return mistaken(key, ObjectKeys.Annotations) }
	m := object.Trim(resource, from, func(key string) bool { return relevantAnnotations[key] || mistake(key) })
	for key, value := range m.Annotations {
		if mistake(key) {
			m.Annotations[key] = "" // Its value may be large, and means nothing.
		} else if len(value) > longestValue {
			m.Annotations[key] = gist(m, key, value)
		}
	}
	m.FinalizersInGit = finalizersInGit(m, from.GetAnnotations()[lastAppliedAnnotation])
	return m
}

// longestValue is more than any name takes. Sexton's own lists may be longestList.
const longestValue, longestList = 1 << 10, 16 << 10

// gist stands in for a long value. Another tool's mark keeps its meaning. Anything else
// becomes unreadable, which names no owner, and counts as a keep or a pause of Sexton's.
func gist(m *object.Meta, key, value string) string {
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

// KeepMark returns the key that asks for the object to be spared, if one does.
func KeepMark(m *object.Meta) (string, bool) { return findMark(m, v1alpha1.KeepKey, keepMarks) }

// PauseMark returns the key that asks for the object to be left alone, if one does.
func PauseMark(m *object.Meta) (string, bool) { return findMark(m, v1alpha1.PausedKey, pauseMarks) }

// PauseMark is the same for an owner of the kind, which any Mistake pauses.
func (p *Policy) PauseMark(owner *object.Meta) (string, bool) {
	if mistake, found := p.UnknownKeyOn(owner); found {
		return mistake.String(), true
	}
	return PauseMark(owner)
}

// findMark takes a Mistake for either mark, since nothing shows which was meant.
func findMark(m *object.Meta, own string, others []mark) (string, bool) {
	for _, label := range []bool{false, true} {
		// Whoever mistypes one of these still meant to protect something.
		if value, set := (mark{key: own, label: label}).value(m); set {
			if on, err := parseBool(value); on || err != nil {
				return own, true
			}
		}
	}
	for _, candidate := range others {
		if candidate.on(m) {
			return candidate.key, true
		}
	}
	mistake, found := UnknownKeyOn(m)
	return mistake.Key, found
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
	entries := strings.Split(strings.Join(strings.Fields(fold(value)), ""), ",")
	return slices.ContainsFunc(entries, func(entry string) bool { return slices.Contains(k.values, entry) })
}

// Orphaning reports whether the owner's own metadata asks that its dependents stay.
func Orphaning(owner *object.Meta) bool {
	_, moving := owner.Annotations[movingAnnotation]
	return moving || owner.HasFinalizer(metav1.FinalizerOrphanDependents)
}

// AppliedByArgo reports whether Argo CD tracks this very object, by annotation or by label.
func AppliedByArgo(m *object.Meta) bool {
	return hasOwnTrackingID(m) ||
		HasArgoLabel(m) && slices.ContainsFunc(m.Managers, func(w object.Manager) bool { return argoManager.Match(w.Name) })
}

const lastAppliedAnnotation = "kubectl.kubernetes.io/last-applied-configuration"

// finalizersInGit reports whether Argo CD compares an object's finalizers with a list in Git. It takes
// the list as a whole, unless it applies server-side. lastApplied is the manifest of a client-side apply.
func finalizersInGit(m *object.Meta, lastApplied string) bool {
	clientSide := hasOwnTrackingID(m)
	for _, manager := range m.Managers {
		if !argoManager.Match(manager.Name) || manager.Applies {
			continue
		}
		if manager.Content && len(manager.Finalizers) > 0 {
			return true
		}
		clientSide = true
	}
	if !clientSide || !strings.Contains(lastApplied, `"finalizers"`) {
		return false
	}
	var applied metav1.PartialObjectMetadata
	return json.Unmarshal([]byte(lastApplied), &applied) == nil && applied.Finalizers != nil
}

// HasArgoLabel reports whether an object has the label by which Argo CD may
// track it. Alone it shows little, since Helm charts and operators set it too.
func HasArgoLabel(m *object.Meta) bool {
	_, set := m.Labels.Get(argoLabel)
	return set
}

// hasOwnTrackingID ignores another object's ID, because operators copy annotations to their children.
func hasOwnTrackingID(m *object.Meta) bool {
	_, tracked, _ := strings.Cut(m.Annotations[argoTrackingID], ":")
	kind, path, _ := strings.Cut(tracked, ":")
	namespace, name, _ := strings.Cut(path, "/")
	return kind == m.Resource.Group+"/"+m.Resource.Kind && name == m.Name &&
		(namespace == m.Namespace || !m.Resource.Namespaced)
}

func matchAny(globs []Glob, text string) bool {
	return slices.ContainsFunc(globs, func(g Glob) bool { return g.Match(text) })
}
