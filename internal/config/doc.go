// Package config turns settings into the Policy of each kind, and knows what other tools put on objects.
// It does no I/O.
//
// Settings come in layers: the configuration file, the profiles of known operators, a CRD's annotations, and a
// Namespace's. resolve.go makes one Policy of them, and a Set holds the policies of a whole cluster.
//
// To add a setting, declare its key in api/v1alpha1/keys.go, and give it a field and a parser in settings.go.
// Another tool's keep or pause mark is one line in keep_and_pause_marks.go, a finalizer that must not be released
// is one entry in protected_finalizers.go, and the settings that a known operator needs go in profiles.yaml.
package config
