package config

import (
	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

// A Pause holds for many owners at once. It is the annotation sexton.dev/paused on something other than the owner,
// and no setting, so that no configuration file can override it.
type Pause int

// The pauses, from the narrowest to the widest.
const (
	NotPaused Pause = iota
	NamespacePaused
	KindPaused
	// AllPaused is the annotation on RecordCRD.
	AllPaused
)

// RecordCRD is the name of Sexton's own CRD.
const RecordCRD = "cleanups.sexton.dev"

// String says where the mark is, as seen from an owner.
func (p Pause) String() string {
	places := map[Pause]string{NamespacePaused: "its namespace", KindPaused: "its CRD", AllPaused: "CRD " + RecordCRD}
	return v1alpha1.PausedKey + " on " + places[p]
}

// ResumeCommand ends the pause, for an owner that it holds.
func (p Pause) ResumeCommand(owner *object.Meta) string {
	switch p {
	case AllPaused:
		return object.Kubectl("sexton", "resume", "--all")
	case KindPaused:
		return object.Kubectl("sexton", "resume", owner.Resource.String())
	case NamespacePaused:
		return object.Kubectl("sexton", "resume", "-n", owner.Namespace)
	default:
		return owner.Command("sexton resume")
	}
}

// AsksForPause reports whether sexton.dev/paused is among some labels or annotations, and is not turned off.
func AsksForPause(keys map[string]string) bool {
	value, set := keys[v1alpha1.PausedKey]
	return set && isOn(value)
}

// isOn reads the value of one of Sexton's own marks. Whoever mistypes it still meant to protect something.
func isOn(value string) bool {
	on, err := parseBool(value)
	return on || err != nil
}

// AllPaused reports whether everything is paused.
func (s *Set) AllPaused() bool {
	records := s.Named(RecordCRD)
	return records != nil && !records.Gone && AsksForPause(records.Annotations)
}

// pauseOf is the widest pause that holds for a kind in every namespace.
func (s *Set) pauseOf(definition *Definition) Pause {
	switch {
	case s.AllPaused():
		return AllPaused
	case AsksForPause(definition.Annotations):
		return KindPaused
	}
	return NotPaused
}
