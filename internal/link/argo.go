package link

import (
	"sexton.dev/sexton/internal/config"
)

// trackedByArgo reports whether Argo CD may be tracking the object. Helm and
// operators use its tracking label too, and only field managers tell them apart.
// Admission has none, so it leaves a link as it is, and gives a new one the
// benefit of the doubt unless it sees the operator create the object.
func (d *draft) trackedByArgo(owner Owner, p *config.Policy) bool {
	if config.AppliedByArgo(d.Object) {
		return true
	}
	if d.Write == nil || !config.HasArgoLabel(d.Object) || d.Write.creates(d.Object, p) {
		return false
	}
	links := Of(d.Object)
	if d.Write.Old != nil {
		links = append(links, Of(d.Write.Old)...)
	}
	i := indexOf(links, owner.UID)
	return i < 0 || !links[i].referenced()
}
