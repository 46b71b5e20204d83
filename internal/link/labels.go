// Package link decides whose dependent an object is, on what evidence, and
// which change to its metadata says so. It does no I/O.
package link

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

// Form is how a link is written. It is stored in labels.
type Form string

const (
	// ByReference has labels and an owner reference.
	ByReference Form = "reference"
	// ByLabel has labels only. The garbage collector cannot strip those, so it
	// counts only if the deletion is known not to orphan.
	ByLabel Form = "label"
	// Late is ByLabel, made after the deletion began, which no orphan request covers.
	Late Form = "late"
	// Pending was restored from a backup, and counts for nothing until an owner of its name appears.
	Pending Form = "pending"
	// Bare has a reference only: Kubernetes takes a new label on an RBAC object for privilege escalation.
	Bare Form = "bare"
)

// Link is Sexton's mark that an object belongs to an owner.
type Link struct {
	Owner    types.UID
	Form     Form
	Evidence v1alpha1.Evidence
	// Kind and Key are digests of the owner's kind and key, since a name may not fit a label.
	Kind, Key object.Digest
}

func newLink(owner *object.Meta, form Form, evidence v1alpha1.Evidence) Link {
	key := owner.Key()
	return Link{Owner: owner.UID, Form: form, Evidence: evidence, Kind: object.KindDigest(key.Kind), Key: key.Digest()}
}

// referenced reports whether the link's owner reference is Sexton's to add and remove.
func (l Link) referenced() bool { return l.Form == ByReference || l.Form == Bare }

// Of returns the links on an object.
func Of(m *object.Meta) []Link {
	links, _ := read(m)
	return links
}

// HasLabelLink reports whether an object has a link that the garbage collector cannot see.
func HasLabelLink(m *object.Meta) bool {
	return slices.ContainsFunc(Of(m), func(l Link) bool { return !l.referenced() })
}

// Marked reports whether an object has a link, or link labels of any origin.
func Marked(m *object.Meta) bool { return len(linkLabels(m)) > 0 || len(Of(m)) > 0 }

// read returns the links that are sealed to this object, and those that are
// not. An unreadable one is foreign too, with whatever UID it has.
func read(m *object.Meta) (own, foreign []Link) {
	if labels := linkLabels(m); len(labels) > 0 {
		for _, slot := range slots(labels) {
			value := labels[v1alpha1.LinkKey+slot]
			l := parse(types.UID(labels[v1alpha1.OwnerUIDKey+slot]), value)
			// Admission sees no name under generateName, so it seals to the prefix.
			if value == l.value(m, m.Name) || (m.GenerateName != "" && value == l.value(m, "")) {
				own = append(own, l)
			} else {
				foreign = append(foreign, l)
			}
		}
	}
	for _, manager := range m.Managers {
		if manager.Name != object.BareManager {
			continue
		}
		for _, uid := range manager.References {
			if ref, found := m.ReferenceTo(uid); found && plain(ref) && indexOf(own, uid) < 0 {
				own = append(own, bareLink(m, ref))
			}
		}
	}
	return own, foreign
}

func bareLink(m *object.Meta, ref metav1.OwnerReference) Link {
	kind := KindOf(ref)
	key := object.Key{Kind: kind, Namespace: m.Namespace, Name: ref.Name}
	return Link{Owner: ref.UID, Form: Bare, Kind: object.KindDigest(kind), Key: key.Digest()}
}

func parse(owner types.UID, value string) Link {
	l := Link{Owner: owner}
	if parts := strings.Split(value, "."); len(parts) == 5 {
		// A bad number fails the seal.
		kind, _ := strconv.ParseUint(parts[2], 16, 32)
		key, _ := strconv.ParseUint(parts[3], 16, 64)
		l.Form, l.Evidence, l.Kind, l.Key = Form(parts[0]), v1alpha1.Evidence(parts[1]), object.Digest(kind), object.Digest(key)
	}
	return l
}

// value is FORM.EVIDENCE.KIND.KEY.SEAL. The seal is no secret: it tells a
// copy from the original, and whoever can forge it can write the object anyway.
func (l Link) value(m *object.Meta, name string) string {
	if name == "" {
		name = m.GenerateName + "*"
	}
	body := fmt.Sprintf("%s.%s.%08x.%016x", l.Form, l.Evidence, uint64(l.Kind), uint64(l.Key))
	seal := object.DigestOf(body, string(l.Owner), m.Resource.Group, m.Resource.Kind, m.Namespace, name)
	return fmt.Sprintf("%s.%012x", body, uint64(seal)>>16)
}

// slotOf returns the "" or ".2" that follows a link label's key.
func slotOf(key string) (string, bool) {
	for _, base := range []string{v1alpha1.LinkKey, v1alpha1.OwnerUIDKey} {
		if slot, found := strings.CutPrefix(key, base); found && (slot == "" || slot[0] == '.') {
			return slot, true
		}
	}
	return "", false
}

func slots(labels map[string]string) []string {
	var all []string
	for key := range labels {
		slot, _ := slotOf(key)
		all = append(all, slot)
	}
	slices.SortFunc(all, func(a, b string) int {
		if len(a) != len(b) {
			return len(a) - len(b)
		}
		return strings.Compare(a, b)
	})
	return slices.Compact(all)
}

// linkLabels are the link labels that an object has, or else those that it is yet to get.
func linkLabels(m *object.Meta) map[string]string {
	if labels := linksAmong(m.Labels.All()); labels != nil {
		return labels
	}
	return deferredLabels(m)
}

func linksAmong(all iter.Seq2[string, string]) map[string]string {
	var labels map[string]string
	for key, value := range all {
		if _, isLink := slotOf(key); isLink {
			if labels == nil {
				labels = map[string]string{}
			}
			labels[key] = value
		}
	}
	return labels
}

// labelEdit turns the object's link labels into those of links.
func labelEdit(m *object.Meta, links []Link) map[string]*string {
	want := map[string]string{}
	for _, l := range links {
		if l.Form == Bare {
			continue
		}
		slot := ""
		if len(want) > 0 {
			slot = "." + strconv.Itoa(len(want)/2+1)
		}
		want[v1alpha1.OwnerUIDKey+slot], want[v1alpha1.LinkKey+slot] = string(l.Owner), l.value(m, m.Name)
	}
	have := linksAmong(m.Labels.All())
	if maps.Equal(have, want) {
		return nil
	}
	edit := map[string]*string{}
	for key := range have {
		edit[key] = nil
	}
	for key, value := range want {
		edit[key] = &value
	}
	return edit
}

func indexOf(links []Link, owner types.UID) int {
	return slices.IndexFunc(links, func(l Link) bool { return l.Owner == owner })
}

// KindOf is the kind that a reference claims to point at.
func KindOf(ref metav1.OwnerReference) schema.GroupKind {
	return schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind()
}

// plain reports whether a reference looks as Sexton writes it. One that does not is the operator's.
func plain(ref metav1.OwnerReference) bool {
	return ref.Controller == nil && ref.BlockOwnerDeletion == nil
}
