package config

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/redact"
)

// Settings are the tunables of one kind. A new one needs a field here, a line in setters, and a line in
// defaultSettings unless its default is the zero value.
type Settings struct {
	// OptIn is the mode that was asked for.
	OptIn                 v1alpha1.Mode
	InjectFinalizer       Injection
	InjectOwnerReferences bool
	CollectDependents     bool
	ReleaseFinalizers     bool
	BypassDeadWebhooks    bool
	Operators             []Account
	OperatorFinalizers    []Glob
	OwnerLabel            string
	DependentNames        []Pattern
	OwnedBy               []OwnedBy
	ExtraDependents       []string
	KeepIf                *Condition
	ProtectIf             *Condition
	GuardOperator         Guard
	Needs                 []Need
	ReleaseAfterGone      Deadline
	ReleaseAfterDown      Deadline
	ReleaseAfter          Deadline
	ReleaseLimit          Limit
	ProtectFinalizers     []Glob
	AllowFinalizers       []Glob
	CollectTimeout        time.Duration
	TeardownTimeout       time.Duration
	OrderTeardown         bool
	Workers               int
	Resync                time.Duration
	Redact                []redact.Path
	// ReleaseAfterSet is true if a setting gave ReleaseAfter. The default counts only in a deleted namespace.
	ReleaseAfterSet bool
	// LongestTeardown is how far a namespace may lengthen TeardownTimeout.
	LongestTeardown time.Duration
}

// OwnedBy says that a field of a child kind names its owner.
type OwnedBy struct{ CRD, Path string }

// DefaultWorkers is the concurrency of a kind for which nothing sets it.
const DefaultWorkers = 8

// DefaultTeardownTimeout is how long a deleted namespace waits if nothing sets that.
const DefaultTeardownTimeout = 10 * time.Minute

func defaultSettings() Settings {
	return Settings{
		OptIn:                 v1alpha1.ModeOff,
		InjectFinalizer:       InjectAuto,
		InjectOwnerReferences: true,
		CollectDependents:     true,
		ReleaseFinalizers:     true,
		BypassDeadWebhooks:    true,
		ProtectIf:             defaultProtectIf,
		GuardOperator:         GuardAuto,
		ReleaseAfterGone:      Deadline(2 * time.Minute),
		ReleaseAfterDown:      Deadline(15 * time.Minute),
		ReleaseAfter:          Deadline(time.Hour),
		CollectTimeout:        time.Minute,
		TeardownTimeout:       DefaultTeardownTimeout,
		LongestTeardown:       time.Hour,
		OrderTeardown:         true,
		Workers:               DefaultWorkers,
		Resync:                10 * time.Minute,
	}
}

// setters has a function for each key that parses a value into s.
func (s *Settings) setters() map[string]func(string) error {
	return map[string]func(string) error{
		v1alpha1.ModeKey:                  into(&s.OptIn, ParseMode),
		v1alpha1.InjectFinalizerKey:       into(&s.InjectFinalizer, parseInjection),
		v1alpha1.InjectOwnerReferencesKey: into(&s.InjectOwnerReferences, parseBool),
		v1alpha1.CollectDependentsKey:     into(&s.CollectDependents, parseBool),
		v1alpha1.ReleaseFinalizersKey:     into(&s.ReleaseFinalizers, parseBool),
		v1alpha1.BypassDeadWebhooksKey:    into(&s.BypassDeadWebhooks, parseBool),
		v1alpha1.OperatorKey:              into(&s.Operators, listOf(ParseAccount)),
		v1alpha1.OperatorFinalizersKey:    into(&s.OperatorFinalizers, listOf(parseOperatorFinalizer)),
		v1alpha1.OwnerLabelKey:            into(&s.OwnerLabel, parseLabelKey),
		v1alpha1.DependentNamesKey:        into(&s.DependentNames, listOf(ParsePattern)),
		v1alpha1.OwnedByKey:               into(&s.OwnedBy, parseOwnedByList),
		v1alpha1.ExtraDependentsKey:       into(&s.ExtraDependents, listOf(parseResourceName)),
		v1alpha1.KeepIfKey:                into(&s.KeepIf, parseCondition),
		v1alpha1.ProtectIfKey:             into(&s.ProtectIf, parseCondition),
		v1alpha1.GuardOperatorKey:         into(&s.GuardOperator, parseGuard),
		v1alpha1.NeedsKey:                 into(&s.Needs, parseNeeds),
		v1alpha1.ReleaseAfterGoneKey:      into(&s.ReleaseAfterGone, parseDeadline),
		v1alpha1.ReleaseAfterDownKey:      into(&s.ReleaseAfterDown, parseDeadline),
		v1alpha1.ReleaseAfterKey:          s.setReleaseAfter,
		v1alpha1.ReleaseLimitKey:          into(&s.ReleaseLimit, parseLimit),
		v1alpha1.ProtectFinalizersKey:     into(&s.ProtectFinalizers, listOf(parseProtectedFinalizer)),
		v1alpha1.AllowFinalizersKey:       into(&s.AllowFinalizers, listOf(parseFinalizerGlob)),
		v1alpha1.CollectTimeoutKey:        into(&s.CollectTimeout, parsePeriod),
		v1alpha1.TeardownTimeoutKey:       s.setTeardownTimeout,
		v1alpha1.OrderTeardownKey:         into(&s.OrderTeardown, parseBool),
		v1alpha1.WorkersKey:               into(&s.Workers, ParseWorkers),
		v1alpha1.RedactKey:                into(&s.Redact, listOf(redact.ParsePath)),
		v1alpha1.ResyncKey:                into(&s.Resync, parsePeriod),
	}
}

// namespaceSettings are the settings that a Namespace's annotations give, as the last layer.
var namespaceSettings = []string{
	v1alpha1.ReleaseAfterKey,
	v1alpha1.ReleaseAfterDownKey,
	v1alpha1.ReleaseAfterGoneKey,
	v1alpha1.ReleaseFinalizersKey,
	v1alpha1.TeardownTimeoutKey,
}

// NamespaceSettings lists the settings that a Namespace's annotations can give.
func NamespaceSettings() []string { return slices.Clone(namespaceSettings) }

func (s *Settings) setReleaseAfter(text string) error {
	if err := into(&s.ReleaseAfter, parseDeadline)(text); err != nil {
		return err
	}
	s.ReleaseAfterSet = true
	return nil
}

func (s *Settings) setTeardownTimeout(text string) error {
	if err := into(&s.TeardownTimeout, parsePeriod)(text); err != nil {
		return err
	}
	s.LongestTeardown = s.TeardownTimeout
	return nil
}

// into makes a setter that leaves the field as it is if the text does not parse.
func into[T any](field *T, parse func(string) (T, error)) func(string) error {
	return func(text string) error {
		if len(text) > maxValueLength {
			return errTooLong
		}
		value, err := parse(text)
		if err == nil {
			*field = value
		}
		return err
	}
}

// Keys lists every setting.
func Keys() []string { return slices.Sorted(maps.Keys(new(Settings).setters())) }

// apply sets what values gives, and returns an error for each bad key or value.
func (s *Settings) apply(values layer) []error {
	if len(values) == 0 {
		return nil
	}
	setters := s.setters()
	var errs []error
	for _, key := range slices.Sorted(maps.Keys(values)) {
		set, known := setters[key]
		if !known {
			errs = append(errs, fmt.Errorf("%s is not a setting; the closest is %s", quote(key), closest(key, Keys())))
		} else if err := set(values[key]); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", key, err))
		}
	}
	return errs
}

// InForce is what a kind's layers set, as text. The deadlines are included even where no layer sets them.
func (s *Set) InForce(p *Policy) map[string]string {
	values := flatten(layersOf(p.Definition, s.options.File))
	values[v1alpha1.ReleaseAfterKey] = p.ReleaseAfter.String()
	if !p.ReleaseAfterSet {
		values[v1alpha1.ReleaseAfterKey] += ", only in a deleted namespace"
	}
	values[v1alpha1.ReleaseAfterDownKey] = p.ReleaseAfterDown.String()
	values[v1alpha1.ReleaseAfterGoneKey] = p.ReleaseAfterGone.String()
	return values
}

// RedactedBy reads the redact setting among the annotations that a record has kept of a CRD.
func RedactedBy(annotations map[string]string) []redact.Path {
	paths, _ := listOf(redact.ParsePath)(annotations[v1alpha1.RedactKey]) // A record keeps no bad settings.
	return paths
}
