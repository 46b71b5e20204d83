package gather

import (
	"context"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/explain"
)

// visitRecords goes through the records, finished ones too, if their CRD is installed.
func (s *Session) visitRecords(ctx context.Context, visit func(*v1alpha1.Cleanup)) {
	if !s.hasRecords() {
		return
	}
	_, err := kube.SourceOf(s.Clients.Records.ResourceInterface, metav1.ListOptions{}).Each(ctx, func(obj runtime.Object) error {
		if whole, ok := obj.(*unstructured.Unstructured); ok {
			record, _ := kube.DecodeRecord(whole) // What can be read of it is still true.
			visit(record)
		}
		return nil
	})
	s.miss("the Cleanup records", err)
}

// lastRecord returns that of the latest owner with a target's name, or nil. The CRD may have gone too.
func (s *Session) lastRecord(ctx context.Context, target Target) (last *v1alpha1.Cleanup) {
	typed := strings.ToLower(target.Type)
	if resource, err := s.Resource(typed); err == nil && s.policies.Kind(resource.GroupKind()) == nil {
		return nil
	} else if err == nil {
		typed = resource.String()
	}
	s.visitRecords(ctx, func(record *v1alpha1.Cleanup) {
		owner := record.Spec.Owner
		plural, group, _ := strings.Cut(record.Spec.CRD, ".")
		kind := strings.ToLower(owner.Kind)
		if owner.Name == target.Name && (owner.Namespace == "" || owner.Namespace == s.namespace) &&
			slices.Contains([]string{plural, kind, record.Spec.CRD, kind + "." + group}, typed) &&
			(last == nil || record.Spec.DeletedAt.After(last.Spec.DeletedAt.Time)) {
			last = record
		}
	})
	return last
}

// noteClaims remembers an object whose annotations name an owner that does not collect its kind.
func (sc *scanner) noteClaims(m *object.Meta) {
	if _, kept := config.KeepMark(m); kept || m.Terminating() || len(m.References) > 0 {
		return
	}
	// Once the owner has gone, nothing tells a match of the rule from a stranger's object. Only a record does.
	for _, claim := range link.Uncovered(m, sc.policies) {
		if claim.Evidence != v1alpha1.EvidenceRule {
			sc.uncovered[m.UID] = claim
		}
	}
}

// checkUncovered finds what has outlived its owner because the settings do not cover it.
func (sc *scanner) checkUncovered(ctx context.Context) {
	c := &sc.census
	sc.visitRecords(ctx, func(record *v1alpha1.Cleanup) {
		if _, lives := sc.known[record.Spec.Owner.UID]; lives {
			return
		}
		for _, d := range record.Status.Dependents {
			if n, exists := sc.known[d.UID]; exists && d.Reason == v1alpha1.ReasonNotCovered && !sc.inherited(ctx, record) {
				delete(sc.uncovered, d.UID)
				c.Uncovered = append(c.Uncovered, explain.Leftover{Meta: n.meta(d.UID), Kind: record.Spec.Owner.Kind})
			}
		}
	})
	for uid, claim := range sc.uncovered {
		if !sc.exists(ctx, claim.Policy.Resource, claim.Owner) {
			c.Uncovered = append(c.Uncovered, explain.Leftover{Meta: sc.known[uid].meta(uid), Kind: claim.Owner.Kind.Kind})
		}
	}
	slices.SortFunc(c.Uncovered, func(a, b explain.Leftover) int { return compare(a.Meta, b.Meta) })
}

// inherited reports whether an owner has the name of a record's, and so may be using what that one left.
func (sc *scanner) inherited(ctx context.Context, record *v1alpha1.Cleanup) bool {
	p, owner := sc.policies.Named(record.Spec.CRD), record.Spec.Owner
	return p != nil && sc.exists(ctx, p.Resource, object.Key{Kind: p.Resource.GroupKind(), Namespace: owner.Namespace, Name: owner.Name})
}

// exists asks once for each owner. One that cannot be read is taken to.
func (sc *scanner) exists(ctx context.Context, resource *object.Resource, key object.Key) bool {
	if _, asked := sc.present[key]; !asked {
		owner, err := sc.get(ctx, resource, key.Namespace, key.Name)
		sc.miss(resource.String(), err)
		sc.present[key] = owner != nil || err != nil
	}
	return sc.present[key]
}
