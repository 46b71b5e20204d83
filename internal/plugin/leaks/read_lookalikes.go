package leaks

import (
	"context"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/plugin/cli"
)

// ReadLookalikes finds what may be left of some released owners. It lists every resource once, in the owners'
// namespace if they have the same one, and else in the whole cluster.
func ReadLookalikes(ctx context.Context, s *cli.Session, records []*v1alpha1.Cleanup) []Lookalike {
	// A built-in object has no operator that makes things for it.
	records = slices.DeleteFunc(slices.Clone(records), func(c *v1alpha1.Cleanup) bool { return c.Spec.CRD == "" })
	if len(records) == 0 {
		return nil
	}
	namespace := records[0].Spec.Owner.Namespace
	if slices.ContainsFunc(records, func(c *v1alpha1.Cleanup) bool { return c.Spec.Owner.Namespace != namespace }) {
		namespace = metav1.NamespaceAll
	}

	finder := newLookalikeFinder(records)
	var mu sync.Mutex
	resources := s.Policies.Sweepable()
	workqueue.ParallelizeUntil(ctx, cli.Workers, len(resources), func(i int) {
		resource := resources[i]
		source := kube.SourceOf(s.Clients.Objects(resource, namespace), metav1.ListOptions{})
		_, err := source.Each(ctx, func(obj runtime.Object) error {
			whole := kube.MetadataOf(obj)
			m := config.Trim(resource, whole)
			mu.Lock()
			defer mu.Unlock()
			// Sexton's own Secrets and Leases are named after the owners too.
			if m.Namespace != s.SextonNamespace() {
				finder.visit(m, whole)
			}
			return nil
		})
		s.NoteUnread(resource.String(), client.IgnoreNotFound(err))
	})
	return finder.lookalikes()
}
