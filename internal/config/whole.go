package config

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"sexton.dev/sexton/internal/object"
)

// ReadsContent reports whether the kind's settings look beyond its objects' metadata.
func (p *Policy) ReadsContent() bool {
	return len(p.Paths()) > 0 || p.KeepIf != nil || p.ProtectIf != nil && p.Mode > Off
}

// usualProtection is the default of protect-if. It must not fail on any spec, since a failure protects.
var usualProtection = newCondition(`has(self.spec) && type(self.spec) == map && (
	self.spec.?terminationPolicy.orValue('') == 'DoNotTerminate' ||
	[self.spec, self.spec.?forProvider.orValue(null)].exists(fields, type(fields) == map &&
		['deletionProtection', 'terminationProtection'].exists(name, name in fields && (fields[name] == true ||
			type(fields[name]) == string && fields[name].lowerAscii() in ['true', 'enabled']))))`)

// TrimWhole is Trim for an object that was read with its content.
func (p *Policy) TrimWhole(whole *unstructured.Unstructured) *object.Meta {
	m := Trim(p.Resource, whole)
	m.Fields = object.FieldsOf(whole, p.Paths())
	if p.KeepIf != nil {
		if keep, err := p.KeepIf.Eval(whole.Object); err == nil && !keep {
			m.FalseKeepIf = p.KeepIf.String()
		}
	}
	protected, err := p.ProtectIf.Eval(whole.Object)
	m.Protected = protected || err != nil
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
