package harness

import (
	"bytes"
	"compress/gzip"
	"io"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
)

// Records returns the records about owners of a kind.
func (e *Env) Records(kind *Kind) []v1alpha1.Cleanup {
	e.t.Helper()
	return slices.DeleteFunc(e.allRecords(), func(record v1alpha1.Cleanup) bool {
		return record.Spec.Owner.Kind != kind.Kind || record.Spec.Owner.APIVersion != kind.GroupVersion().String()
	})
}

func (e *Env) allRecords() []v1alpha1.Cleanup {
	e.t.Helper()
	var list v1alpha1.CleanupList
	must(e.t, e.API.List(e.t.Context(), &list), "listing records")
	return list.Items
}

// Record returns the owner's record, or nil.
func (e *Env) Record(owner *Object) *v1alpha1.Cleanup {
	e.t.Helper()
	// A list brings every test's records, so it serves only to learn the name.
	if name, known := e.recordNames.Load(owner.GetUID()); known {
		record := &v1alpha1.Cleanup{}
		if e.API.Get(e.t.Context(), client.ObjectKey{Name: name.(string)}, record) == nil {
			return record
		}
	}
	for _, record := range e.allRecords() {
		if record.Spec.Owner.UID == owner.GetUID() {
			e.recordNames.Store(owner.GetUID(), record.Name)
			return &record
		}
	}
	return nil
}

// AwaitRecord returns the owner's record once a condition holds for it. what
// completes "waiting until the record ...".
func (e *Env) AwaitRecord(owner *Object, what string, holds func(*v1alpha1.Cleanup) bool) *v1alpha1.Cleanup {
	e.t.Helper()
	var record *v1alpha1.Cleanup
	held := e.poll(Patience, func() bool {
		record = e.Record(owner)
		return record != nil && holds(record)
	})
	if !held {
		e.t.Fatalf("gave up waiting until the record of %s %s:\n%s", Describe(owner), what, show(record))
	}
	return record
}

// AwaitPhase returns the owner's record once it is in that phase.
func (e *Env) AwaitPhase(owner *Object, phase v1alpha1.Phase) *v1alpha1.Cleanup {
	e.t.Helper()
	return e.AwaitRecord(owner, "is "+string(phase), func(record *v1alpha1.Cleanup) bool {
		return record.Status.Phase == phase
	})
}

// FinalizerIn returns a record's entry for a finalizer, or an empty one.
func FinalizerIn(record *v1alpha1.Cleanup, name string) v1alpha1.FinalizerStatus {
	for _, finalizer := range record.Status.Finalizers {
		if finalizer.Name == name {
			return finalizer
		}
	}
	return v1alpha1.FinalizerStatus{}
}

// DependentIn returns a record's entry for a dependent, or an empty one.
func DependentIn(record *v1alpha1.Cleanup, dependent *Object) v1alpha1.DependentStatus {
	for _, entry := range record.Status.Dependents {
		if entry.UID == dependent.GetUID() {
			return entry
		}
	}
	return v1alpha1.DependentStatus{}
}

// Events returns the Events about an object, from every namespace.
func (e *Env) Events(regarding *Object) []eventsv1.Event {
	e.t.Helper()
	var list eventsv1.EventList
	err := e.API.List(e.t.Context(), &list, client.InNamespace(metav1.NamespaceAll), client.MatchingFields{
		"regarding.uid": string(regarding.GetUID()),
	})
	must(e.t, err, "listing Events")
	return list.Items
}

// AwaitEvent returns an Event about an object with that reason.
func (e *Env) AwaitEvent(regarding *Object, reason string) eventsv1.Event {
	e.t.Helper()
	var events []eventsv1.Event
	wanted := func(event eventsv1.Event) bool { return event.Reason == reason }
	found := e.poll(Patience, func() bool {
		events = e.Events(regarding)
		return slices.ContainsFunc(events, wanted)
	})
	if !found {
		e.t.Fatalf("gave up waiting for an Event %s about %s. There are:\n%s",
			reason, Describe(regarding), show(events))
	}
	return events[slices.IndexFunc(events, wanted)]
}

// AwaitWitness returns the witness of an owner with label links, once it is
// sealed. From then on Sexton can tell whether a deletion orphans.
func (e *Env) AwaitWitness(owner *Object) *Object {
	e.t.Helper()
	var witness *Object
	e.Eventually(Describe(owner)+" has a sealed witness", func() bool {
		ofOwner := client.MatchingLabels{v1alpha1.WitnessKey: string(owner.GetUID())}
		for _, lease := range e.List(Build(&coordinationv1.Lease{}, "", ""), ofOwner) {
			if lease.GetAnnotations()[v1alpha1.WitnessSealKey] == string(lease.GetUID()) {
				witness = &lease
			}
		}
		return witness != nil
	})
	return witness
}

// Manifest returns the JSON in the Secret that a record names and owns. It is empty if the record names none.
func (e *Env) Manifest(record *v1alpha1.Cleanup) string {
	e.t.Helper()
	at := record.Spec.ManifestSecret
	if at == nil {
		return ""
	}
	var secret corev1.Secret
	must(e.t, e.API.Get(e.t.Context(), client.ObjectKey{
		Namespace: at.Namespace,
		Name:      at.Name,
	}, &secret), "reading a manifest")
	if !ownedBy(secret.OwnerReferences, record) {
		e.t.Errorf("record %s does not own its Secret: %+v", record.Name, secret.OwnerReferences)
	}
	reader, err := gzip.NewReader(bytes.NewReader(secret.Data[v1alpha1.ManifestSecretKey]))
	must(e.t, err, "unpacking a manifest")
	text, err := io.ReadAll(reader)
	must(e.t, err, "unpacking a manifest")
	return string(text)
}

func ownedBy(references []metav1.OwnerReference, record *v1alpha1.Cleanup) bool {
	return len(references) == 1 && references[0].UID == record.UID && references[0].Kind == "Cleanup"
}
