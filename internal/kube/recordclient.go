package kube

import (
	"context"
	"encoding/json"
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"sexton.dev/sexton/api/v1alpha1"
)

// RecordClient reads and writes Cleanups. It is not a generated client, which
// would fail a whole list for one record: the schema admits times that Go's types do not.
type RecordClient struct{ dynamic.ResourceInterface }

// StrictPatch makes a patch fail where a CRD from an earlier version would drop one of its fields in silence.
var StrictPatch = metav1.PatchOptions{
	FieldManager:    v1alpha1.FieldManager,
	FieldValidation: metav1.FieldValidationStrict,
}

// Get reads what can be read of a record.
func (c RecordClient) Get(ctx context.Context, name string, options metav1.GetOptions) (*v1alpha1.Cleanup, error) {
	return decodeAnswer(c.ResourceInterface.Get(ctx, name, options))
}

// Create stores a new record.
func (c RecordClient) Create(
	ctx context.Context, record *v1alpha1.Cleanup, options metav1.CreateOptions,
) (*v1alpha1.Cleanup, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(record)
	if err != nil {
		return nil, err
	}
	whole := &unstructured.Unstructured{Object: content}
	whole.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(Records.Kind))
	return decodeAnswer(c.ResourceInterface.Create(ctx, whole, options))
}

// Patch changes a record.
func (c RecordClient) Patch(
	ctx context.Context, name string, kind types.PatchType, patch []byte, options metav1.PatchOptions,
) (*v1alpha1.Cleanup, error) {
	return decodeAnswer(c.ResourceInterface.Patch(ctx, name, kind, patch, options))
}

func decodeAnswer(whole *unstructured.Unstructured, err error) (*v1alpha1.Cleanup, error) {
	if err != nil {
		return nil, err
	}
	record, _ := DecodeRecord(whole) // The watch reports the damage.
	return record, nil
}

// DecodeRecord always returns a record. If some values cannot be decoded, it
// leaves out only those, so that what protects an object stays, and says what was wrong.
func DecodeRecord(whole *unstructured.Unstructured) (record *v1alpha1.Cleanup, damage error) {
	record, damage = decodeRecord(whole.Object)
	if damage == nil {
		return record, nil
	}
	record, _ = decodeRecord(decodable(whole.Object, func(part any) bool {
		_, err := decodeRecord(part)
		return err == nil
	}))
	// A missing time starts its clock again, but a zero one would end it.
	if record.Spec.DeletedAt.IsZero() {
		record.Spec.DeletedAt = record.CreationTimestamp
	}
	if blocker := record.Status.Blocker; blocker != nil && blocker.Since.IsZero() {
		record.Status.Blocker = nil
	}
	return record, damage
}

func decodeRecord(content any) (*v1alpha1.Cleanup, error) {
	record := &v1alpha1.Cleanup{}
	text, err := json.Marshal(content)
	if err != nil {
		return record, err
	}
	return record, json.Unmarshal(text, record)
}

// decodable returns a JSON value with null for each part that does not fit.
func decodable(value any, fits func(any) bool) any {
	if fits(value) {
		return value
	}
	switch whole := value.(type) {
	case map[string]any:
		if fits(map[string]any{}) {
			kept := maps.Clone(whole)
			for key, member := range whole {
				kept[key] = decodable(member, func(part any) bool { return fits(map[string]any{key: part}) })
			}
			return kept
		}
	case []any:
		if fits([]any{}) {
			kept := make([]any, len(whole))
			for i, item := range whole {
				kept[i] = decodable(item, func(part any) bool { return fits([]any{part}) })
			}
			return kept
		}
	}
	return nil
}
