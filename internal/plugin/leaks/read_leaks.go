package leaks

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/workqueue"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/record"
)

// Read reads the record of a release, and what has its owner's name now.
func Read(ctx context.Context, s *cli.Session, name string) (*Leak, error) {
	if !object.ValidName(name) {
		return nil, Refusef(cli.ListLeaksCommand(), "%.100q is not the name of a record. To list them:", name)
	}
	cleanup, err := s.Clients.Records.Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil, Refusef(cli.ListLeaksCommand(), "there is no record %s. To list them:", name)
	case err != nil:
		return nil, fmt.Errorf("reading record %s: %w", name, err)
	case !record.Forced(cleanup.Status):
		return nil, Refusef(cli.ListLeaksCommand(), "record %s tells of no release. To list those that do:", name)
	}
	leak := newLeak(s, cleanup)
	leak.Namesake, _ = s.Namesake(ctx, cleanup.Spec.Owner)
	return leak, nil
}

func newLeak(s *cli.Session, cleanup *v1alpha1.Cleanup) *Leak {
	owner := schema.FromAPIVersionAndKind(cleanup.Spec.Owner.APIVersion, cleanup.Spec.Owner.Kind)
	// The Cleanup CRD of an earlier version drops the reference to the Secret.
	usualSecret := &v1alpha1.SecretReference{Namespace: s.SextonNamespace(), Name: cleanup.Name}
	return &Leak{
		Cleanup: cleanup,
		Secret:  *cmp.Or(cleanup.Spec.ManifestSecret, usualSecret),
		builtIn: cli.IsBuiltInGroup(owner.Group),
	}
}

// readAll reads the unresolved releases of the user's namespace, or of all, the oldest first.
func readAll(ctx context.Context, s *cli.Session, allNamespaces bool, files []string) (*leakList, error) {
	list := &leakList{}
	if !allNamespaces {
		list.namespace = s.Namespace
	}
	inFiles := map[string]*Leak{}
	for _, path := range files {
		records, err := readRecordFile(path)
		if err != nil {
			return nil, err
		}
		for name, cleanup := range records {
			inFiles[name] = newLeak(s, cleanup)
			inFiles[name].file = path
		}
	}
	listed := s.EachRecord(ctx, func(cleanup *v1alpha1.Cleanup) {
		// A record that was put into the cluster is kept up to date only there.
		_, wasInFile := inFiles[cleanup.Name]
		delete(inFiles, cleanup.Name)
		switch {
		case !record.Unresolved(cleanup):
		case allNamespaces || wasInFile || cleanup.Spec.Owner.Namespace == s.Namespace:
			list.leaks = append(list.leaks, newLeak(s, cleanup))
		default:
			list.elsewhere++
		}
	})
	for _, leak := range inFiles {
		if record.Unresolved(leak.Cleanup) {
			list.leaks = append(list.leaks, leak)
		}
	}
	if len(files) > 0 {
		list.namespace = ""
	}
	list.recordsUnread = !listed
	slices.SortFunc(list.leaks, func(a, b *Leak) int {
		return cmp.Or(a.Spec.DeletedAt.Compare(b.Spec.DeletedAt.Time), cmp.Compare(a.Name, b.Name))
	})
	workqueue.ParallelizeUntil(ctx, cli.Workers, len(list.leaks), func(i int) {
		leak := list.leaks[i]
		namesake, known := s.Namesake(ctx, leak.Spec.Owner)
		leak.Namesake = namesake
		leak.namesakeUnread = !known
		leak.leftovers = readLeftovers(ctx, s, leak.Status.Dependents)
		leak.ManifestMissing = leak.file == "" && leak.needsSecret() && secretMissing(ctx, s, leak.Secret)
	})
	addLookalikes(ctx, s, list.leaks)
	list.ClusterState = s.State()
	if listed && len(list.leaks) == 0 {
		list.Unread = nil // That nothing is unresolved rests on the records alone.
	}
	return list, ctx.Err()
}

func addLookalikes(ctx context.Context, s *cli.Session, all []*Leak) {
	byRecord := map[*v1alpha1.Cleanup]*Leak{}
	var records []*v1alpha1.Cleanup
	for _, leak := range all {
		byRecord[leak.Cleanup] = leak
		records = append(records, leak.Cleanup)
	}
	for _, found := range ReadLookalikes(ctx, s, records) {
		leak := byRecord[found.Record]
		leak.lookalikes = append(leak.lookalikes, found.Finding())
	}
}

// readLeftovers picks the dependents that stayed, unless they are known to have gone since.
func readLeftovers(ctx context.Context, s *cli.Session, all []v1alpha1.DependentStatus) []v1alpha1.DependentStatus {
	return slices.DeleteFunc(slices.Clone(all), func(d v1alpha1.DependentStatus) bool {
		if d.Outcome == v1alpha1.OutcomeDeleted || d.Reason == v1alpha1.ReasonOtherOwner {
			return true
		}
		m, known := s.Namesake(ctx, d.ObjectReference)
		return known && (m == nil || m.UID != d.UID)
	})
}

// secretMissing reports whether a Secret is known not to exist. It reads only the metadata.
func secretMissing(ctx context.Context, s *cli.Session, secret v1alpha1.SecretReference) bool {
	_, err := s.Clients.Objects(kube.Secrets, secret.Namespace).Get(ctx, secret.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return true
	}
	s.NoteUnread("whether the manifests are still in namespace "+secret.Namespace, err)
	return false
}
