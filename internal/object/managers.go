package object

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
)

// ReferenceOnlyManager is the field manager of a reference that Sexton adds without
// link labels. It is all that tells such a reference from an operator's.
const ReferenceOnlyManager = v1alpha1.FieldManager + "-reference"

// TriggerManager is the field manager of an empty patch that asks Sexton's webhook to link a stored object.
const TriggerManager = v1alpha1.FieldManager + "-prompt"

// Manager sums up one entry of managedFields.
type Manager struct {
	Name  string
	Wrote time.Time
	// Applies is true if it writes by server-side apply.
	Applies bool
	// Status and Content say whether it wrote the status, and anything else outside the metadata.
	Status, Content bool
	// LinkLabel says whether it wrote the link label. Nobody owns one that admission added.
	LinkLabel  bool
	Finalizers []string
	// References are the owners whose reference it wrote. It is filled for Sexton's own managers only.
	References []types.UID
}

func managers(entries []metav1.ManagedFieldsEntry) []Manager {
	if len(entries) == 0 {
		return nil
	}
	result := make([]Manager, len(entries))
	for i, entry := range entries {
		m := &result[i]
		m.Name = intern(entry.Manager)
		if entry.Time != nil {
			m.Wrote = entry.Time.Time
		}
		m.Applies = entry.Operation == metav1.ManagedFieldsOperationApply && entry.Subresource == ""
		m.Status = entry.Subresource == "status"
		if entry.Subresource == "" && entry.FieldsV1 != nil {
			m.readFields(entry.FieldsV1.GetRawBytes())
		}
	}
	return result
}

// readFields leaves the manager owning nothing if the fields cannot be read,
// and a manager that owns nothing is evidence of nothing.
func (m *Manager) readFields(raw []byte) {
	var top map[string]json.RawMessage
	if json.Unmarshal(raw, &top) != nil {
		return
	}
	for key := range top {
		m.Status = m.Status || key == "f:status"
		m.Content = m.Content || (key != "f:status" && key != "f:metadata")
	}
	var metadata struct {
		Labels struct {
			Link *struct{} `json:"f:sexton.dev/link"`
		} `json:"f:labels"`
		Finalizers map[string]struct{} `json:"f:finalizers"`
		References map[string]struct{} `json:"f:ownerReferences"`
	}
	if top["f:metadata"] == nil || json.Unmarshal(top["f:metadata"], &metadata) != nil {
		return
	}
	m.LinkLabel = metadata.Labels.Link != nil
	for key := range metadata.Finalizers {
		var name string
		if json.Unmarshal([]byte(strings.TrimPrefix(key, "v:")), &name) == nil {
			m.Finalizers = append(m.Finalizers, intern(name))
		}
	}
	slices.Sort(m.Finalizers)
	if m.Name != ReferenceOnlyManager && m.Name != v1alpha1.FieldManager {
		return
	}
	for key := range metadata.References {
		var ref struct {
			UID types.UID `json:"uid"`
		}
		if json.Unmarshal([]byte(strings.TrimPrefix(key, "k:")), &ref) == nil {
			m.References = append(m.References, ref.UID)
		}
	}
}

// ManagerOf names the field manager that added a finalizer. It is empty if none is recorded.
func (m *Meta) ManagerOf(finalizer string) string {
	for _, manager := range m.Managers {
		if slices.Contains(manager.Finalizers, finalizer) {
			return manager.Name
		}
	}
	return ""
}
