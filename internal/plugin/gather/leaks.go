package gather

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/explain"
	"sexton.dev/sexton/internal/record"
)

// EachRecord visits every record, and reports whether it could. It uses no selector, since earlier versions wrote no labels.
func (s *Session) EachRecord(ctx context.Context, visit func(*v1alpha1.Cleanup)) bool {
	if !s.hasRecords() {
		return true
	}
	seen := map[string]bool{}
	_, err := kube.SourceOf(s.Clients.Records, metav1.ListOptions{}).Each(ctx, func(obj runtime.Object) error {
		whole, _ := obj.(*unstructured.Unstructured)
		if record, _ := kube.DecodeRecord(whole); !seen[record.Name] {
			seen[record.Name] = true
			visit(record)
		}
		return nil
	})
	s.miss("the Cleanup records", err)
	return err == nil
}

// Leaks gathers the unresolved releases of the user's namespace, or of all, the oldest first.
func (s *Session) Leaks(ctx context.Context, allNamespaces bool) (*explain.Leaks, error) {
	all := &explain.Leaks{}
	if !allNamespaces {
		all.Namespace = s.namespace
	}
	all.Unlisted = !s.EachRecord(ctx, func(cleanup *v1alpha1.Cleanup) {
		switch {
		case !record.Unresolved(cleanup):
		case allNamespaces || cleanup.Spec.Owner.Namespace == s.namespace:
			all.Leaks = append(all.Leaks, s.leakOf(cleanup))
		default:
			all.Elsewhere++
		}
	})
	slices.SortFunc(all.Leaks, func(a, b *explain.Leak) int {
		return cmp.Or(a.Spec.DeletedAt.Compare(b.Spec.DeletedAt.Time), cmp.Compare(a.Name, b.Name))
	})
	var group errgroup.Group
	group.SetLimit(8)
	for _, leak := range all.Leaks {
		group.Go(func() error {
			leak.Namesake, _ = s.current(ctx, leak.Spec.Owner)
			s.findLeftovers(ctx, leak)
			s.findManifest(ctx, leak)
			return nil
		})
	}
	_ = group.Wait() // Each error is among what was missed.
	all.Background = s.Background()
	return all, ctx.Err()
}

func (s *Session) leakOf(record *v1alpha1.Cleanup) *explain.Leak {
	id := record.Spec.Owner
	leak := &explain.Leak{Cleanup: record, BuiltIn: builtIn(schema.FromAPIVersionAndKind(id.APIVersion, id.Kind).Group)}
	// The Cleanup CRD of an earlier version drops the reference.
	leak.Secret = *cmp.Or(record.Spec.ManifestSecret, &v1alpha1.SecretReference{Namespace: s.Home(), Name: record.Name})
	return leak
}

// findManifest sees whether the record's Secret is still there. It reads only the metadata.
func (s *Session) findManifest(ctx context.Context, leak *explain.Leak) {
	if !leak.NeedsSecret() {
		return
	}
	_, err := s.Clients.Objects(kube.Secrets, leak.Secret.Namespace).Get(ctx, leak.Secret.Name, metav1.GetOptions{})
	leak.ManifestMissing = apierrors.IsNotFound(err)
	if !leak.ManifestMissing {
		s.miss("whether the manifests are still in namespace "+leak.Secret.Namespace, err)
	}
}

func (s *Session) findLeftovers(ctx context.Context, leak *explain.Leak) {
	for _, d := range leak.Status.Dependents {
		if d.Outcome == v1alpha1.OutcomeDeleted || d.Reason == v1alpha1.ReasonOtherOwner {
			continue
		}
		if m, known := s.current(ctx, d.ObjectReference); !known || m != nil && m.UID == d.UID {
			leak.Leftovers = append(leak.Leftovers, d)
		}
	}
}

// current returns the object that has a recorded one's name now, and whether that could be found out.
func (s *Session) current(ctx context.Context, id v1alpha1.ObjectReference) (m *object.Meta, known bool) {
	kind := schema.FromAPIVersionAndKind(id.APIVersion, id.Kind).GroupKind()
	for _, listed := range s.Catalog() {
		if listed.Resource.GroupKind() == kind {
			m, err := s.get(ctx, listed.Resource, id.Namespace, id.Name)
			s.miss(listed.Resource.String(), err)
			return m, err == nil
		}
	}
	return nil, true
}

// Leak reads the record of a release, and what has its owner's name now.
func (s *Session) Leak(ctx context.Context, name string) (*explain.Leak, error) {
	list := object.Kubectl("sexton", "leaks", "-A")
	if !object.ValidName(name) {
		return nil, explain.Refuse(list, "%.100q is not the name of a record. To list them:", name)
	}
	cleanup, err := s.Clients.Records.Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil, explain.Refuse(list, "there is no record %s. To list them:", name)
	case err != nil:
		return nil, fmt.Errorf("reading record %s: %w", name, err)
	case !record.Forced(cleanup.Status):
		return nil, explain.Refuse(list, "record %s tells of no release. To list those that do:", name)
	}
	leak := s.leakOf(cleanup)
	leak.Namesake, _ = s.current(ctx, cleanup.Spec.Owner)
	return leak, nil
}
