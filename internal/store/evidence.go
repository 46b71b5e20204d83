package store

import (
	"hash/maphash"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// This file decides which objects a table holds. Each way in which an object can come to matter
// without changing has its counterpart in relist.go. Everything here needs the lock.

// admit reports whether the table should hold an object. If not, it notes what would change that.
func (t *table) admit(m *object.Meta) bool {
	s := t.tables
	switch {
	case !t.selective:
		return true
	case t.narrow && !referencesCustomResource(m, s.policies):
		return false
	case isMarked(m) || namesAnOwner(m):
		return true
	}

	var awaited []string
	// Chains of references are followed through any object, and a StatefulSet may be the true owner of a PVC.
	if len(m.References) > 0 || t.kind == link.StatefulSets.GroupKind() {
		if s.policies.Namespace(m.Namespace).Mode > config.Off {
			return true
		}
		awaited = append(awaited, optIn(m.Namespace))
	}
	for _, ref := range m.References {
		if mayBeOptedIn(ref, s.policies) || s.knowsUID(ref.UID) {
			return true
		}
		awaited = append(awaited, ownerUID(ref.UID))
	}
	// Only a rule's hints are left. A rule matches most names, so its hint counts only if there is such an owner.
	for _, hint := range link.OwnerHints(m, s.policies) {
		if s.knowsKey(hint.Owner) {
			return true
		}
		awaited = append(awaited, ownerName(hint.Owner.Namespace, hint.Owner.Name))
	}
	if t.mentioned || len(s.policies.Needing(t.kind)) > 0 {
		if len(s.byUID.byIndex(neededKey(m.Key()))) > 0 {
			return true
		}
		awaited = append(awaited, neededKey(m.Key()))
	}

	for _, cause := range awaited {
		s.awaited.add(t.kind, cause)
	}
	return false
}

// optIn stands for a namespace's opt-in among the things that a skipped object awaits.
func optIn(namespace string) string { return "namespace/" + namespace }

// isMarked reports whether Sexton may have work to do on an object, whoever its owners are. A pause mark,
// which any unknown key of Sexton's is too, also protects whatever references the object.
func isMarked(m *object.Meta) bool {
	_, paused := config.PauseMark(m)
	isSextons := func(finalizer string) bool { return strings.HasPrefix(finalizer, v1alpha1.Prefix) }
	return paused || m.Terminating() || link.Marked(m) || slices.ContainsFunc(m.Finalizers, isSextons)
}

// namesAnOwner reports whether an annotation or a field is there only to name an owner.
func namesAnOwner(m *object.Meta) bool {
	isSet := func(key string) bool { return m.Annotations[key] != "" }
	return len(m.Fields) > 0 || isSet(v1alpha1.OwnerKey) || isSet(config.SDKType) || isSet(config.JavaSDKType)
}

func referencesCustomResource(m *object.Meta, policies *config.Set) bool {
	return slices.ContainsFunc(m.References, func(ref metav1.OwnerReference) bool {
		return policies.Kind(link.KindOf(ref)) != nil
	})
}

// mayBeOptedIn reports whether a reference, even a malformed one, looks meant for an opted-in kind.
func mayBeOptedIn(ref metav1.OwnerReference, policies *config.Set) bool {
	if p := policies.Kind(link.KindOf(ref)); p != nil {
		return p.Mode > config.Off
	}
	return len(link.CandidateKinds(ref, policies)) > 0
}

// knowsUID reports whether an owner is cached, was seen going, or has an open record.
func (s *Tables) knowsUID(uid types.UID) bool {
	_, _, watched := s.watched(uid)
	record, recorded := s.records.get(string(uid))
	return watched || recorded && isOpen(record)
}

// knowsKey is knowsUID for an owner's key.
func (s *Tables) knowsKey(key object.Key) bool {
	digest := key.Digest()
	if t := s.tables[key.Kind]; t != nil && t.owners && t.objects[digest] != nil {
		return true
	}
	return s.departures.byKey[digest] != nil || len(s.records.byIndex(ownerName(key.Namespace, key.Name))) > 0
}

// A bloomFilter remembers, in a fixed 4 MiB, what the skipped objects of each kind await: an owner, say.
// Without it, each new owner would cost a list of every watched resource. It never forgets, and
// when it errs the price is one needless list. With a million entries that is one question in 5,000.
type bloomFilter struct {
	seed  maphash.Seed
	words []uint64
}

const (
	bloomBits   = 1 << 25
	bloomProbes = 4
)

func (f *bloomFilter) bitsOf(kind schema.GroupKind, cause string) (bits [bloomProbes]uint32) {
	hash := maphash.Comparable(f.seed, [...]string{kind.Group, kind.Kind, cause})
	for i := range uint32(bloomProbes) {
		bits[i] = (uint32(hash) + i*uint32(hash>>32)) % bloomBits
	}
	return bits
}

func (f *bloomFilter) add(kind schema.GroupKind, cause string) {
	if f.words == nil {
		f.seed = maphash.MakeSeed()
		f.words = make([]uint64, bloomBits/64)
	}
	for _, bit := range f.bitsOf(kind, cause) {
		f.words[bit/64] |= 1 << (bit % 64)
	}
}

func (f *bloomFilter) mayHave(kind schema.GroupKind, cause string) bool {
	if f.words == nil {
		return false
	}
	for _, bit := range f.bitsOf(kind, cause) {
		if f.words[bit/64]&(1<<(bit%64)) == 0 {
			return false
		}
	}
	return true
}
