package observe

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/policy"
)

// records holds the heading of each Cleanup, by its owner's UID.
type records = mirror[types.UID, *v1alpha1.Cleanup]

func newRecords(touched func(types.UID)) *records {
	owner := func(record *v1alpha1.Cleanup) types.UID { return record.Spec.Owner.UID }
	return newMirror(owner, func(record *v1alpha1.Cleanup, _ bool) { touched(owner(record)) })
}

func (o *Observer) recordFeed(damaged func(runtime.Object, error)) feed[*v1alpha1.Cleanup] {
	return feed[*v1alpha1.Cleanup]{
		source: sourceOf(o.clients.Records, metav1.ListOptions{}),
		sink:   o.records,
		trim: func(obj runtime.Object) (*v1alpha1.Cleanup, bool) {
			record, damage := decodeRecord(obj)
			if damage != nil {
				damaged(obj, damage)
			}
			return headingOf(record), true
		},
	}
}

func decodeRecord(obj runtime.Object) (*v1alpha1.Cleanup, error) {
	whole, _ := obj.(*unstructured.Unstructured)
	return cluster.DecodeRecord(whole)
}

func headingOf(record *v1alpha1.Cleanup) *v1alpha1.Cleanup {
	heading := &v1alpha1.Cleanup{
		ObjectMeta: metav1.ObjectMeta{Name: record.Name, UID: record.UID, ResourceVersion: record.ResourceVersion},
		Spec:       record.Spec,
		Status:     v1alpha1.CleanupStatus{Phase: record.Status.Phase, FinishedAt: record.Status.FinishedAt, Totals: record.Status.Totals},
	}
	if heading.Spec.Manifest != nil {
		heading.Spec.Manifest = &runtime.RawExtension{}
	}
	if !open(heading) {
		heading.Spec.Settings = nil
	}
	return heading
}

func open(record *v1alpha1.Cleanup) bool { return record.Status.Phase != v1alpha1.PhaseFinished }

// Headings lists every record, with an empty manifest and of its status only the phase, the totals and the finishing time.
func (o *Observer) Headings() []*v1alpha1.Cleanup { return o.records.values() }

// Heading returns the heading of an owner's record.
func (o *Observer) Heading(owner types.UID) (*v1alpha1.Cleanup, bool) { return o.records.get(owner) }

// Record reads an owner's record live. It returns nil if there is none.
func (o *Observer) Record(ctx context.Context, owner *object.Meta) (*v1alpha1.Cleanup, error) {
	record, err := o.clients.Records.Get(ctx, plan.RecordName(owner), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil // No record is the usual answer.
	} else if err != nil {
		return nil, fmt.Errorf("reading the record of %s: %w", owner, err)
	}
	return record, nil
}

// Manifest reads the whole of an owner. It returns nil if the owner has gone.
func (o *Observer) Manifest(ctx context.Context, owner *object.Meta) (*unstructured.Unstructured, error) {
	whole, err := o.clients.Dynamic.Resource(owner.Resource.GVR()).Namespace(owner.Namespace).Get(ctx, owner.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && whole.GetUID() != owner.UID {
		return nil, nil // An owner may go at any moment.
	} else if err != nil {
		return nil, fmt.Errorf("reading the manifest of %s: %w", owner, err)
	}
	return whole, nil
}

// definitionIn is the CRD, now gone, under which a record was written.
func definitionIn(record *v1alpha1.Cleanup) policy.Definition {
	owner := record.Spec.Owner
	kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind)
	plural, _, _ := strings.Cut(record.Spec.CRD, ".")
	resource := &object.Resource{Group: kind.Group, Version: kind.Version, Plural: plural, Kind: kind.Kind, Namespaced: owner.Namespace != ""}
	return policy.Definition{Listed: policy.Listed{Resource: resource}, Served: []string{kind.Version}, Annotations: record.Spec.Settings}
}
