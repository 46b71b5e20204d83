package policy

import (
	"fmt"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

// Guard is the answer to deleting an operator while owners still hold its finalizer.
type Guard string

// The values of guard-operator.
const (
	GuardOff    Guard = "off"
	GuardWarn   Guard = "warn"
	GuardRefuse Guard = "refuse"
)

func parseGuard(text string) (Guard, error) {
	switch guard := Guard(fold(text)); guard {
	case GuardOff, GuardWarn, GuardRefuse:
		return guard, nil
	case "false": // What YAML 1.1, and so Helm, makes of an unquoted off.
		return GuardOff, nil
	}
	return "", fmt.Errorf("%s is not one of warn, refuse and off", quote(text))
}

// Guarded lists the opted-in kinds whose operators are guarded.
func (s *Set) Guarded() (kinds []*Policy) {
	for _, p := range s.active {
		if p.GuardOperator != GuardOff && !p.Gone {
			kinds = append(kinds, p)
		}
	}
	return kinds
}

// DeleteAllowed reports whether an object is marked to be deleted in spite of the guard.
func DeleteAllowed(m *object.Meta) bool {
	allowed, err := parseBool(m.Annotations[v1alpha1.AllowDeleteKey])
	return allowed && err == nil
}
