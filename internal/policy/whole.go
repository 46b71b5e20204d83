package policy

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"sexton.dev/sexton/internal/object"
)

// ReadsContent reports whether the kind's settings look beyond its objects' metadata.
func (p *Policy) ReadsContent() bool { return len(p.Paths()) > 0 || p.KeepIf != nil }

// TrimWhole is Trim for a kind that ReadsContent.
func (p *Policy) TrimWhole(whole *unstructured.Unstructured) *object.Meta {
	m := Trim(p.Resource, whole)
	m.Fields = object.FieldsOf(whole, p.Paths())
	if p.KeepIf != nil {
		if keep, err := p.KeepIf.Eval(whole.Object); err == nil && !keep {
			m.FalseKeepIf = p.KeepIf.String()
		}
	}
	return m
}

// Keeps reports whether keep-if spares an owner's dependents. Only an
// evaluation of this very expression, with the result false, says that it does not.
func (p *Policy) Keeps(owner *object.Meta) bool {
	return p.KeepIf != nil && owner.FalseKeepIf != p.KeepIf.String()
}

// WritesReferences reports whether Sexton may add and repair owner references.
// Kubernetes would follow one whatever keep-if says.
func (p *Policy) WritesReferences() bool { return p.InjectOwnerReferences && p.KeepIf == nil }
