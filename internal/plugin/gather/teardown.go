package gather

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"sexton.dev/sexton/internal/cache"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/plugin/explain"
)

// teardown is the webhook's verdict on a Namespace, as if it were deleted now unless it has been. Nothing is assumed of the opt-in.
func (s *Session) teardown(ctx context.Context, subject *object.Meta) plan.Order {
	if sexton := s.Background().Sexton; !is(subject, cluster.Namespaces) || sexton == explain.Absent || sexton == explain.Down {
		return plan.Order{}
	}
	if _, err := s.Clients.WebhookConfiguration(ctx, cluster.ValidatingWebhooks, InstallationName); apierrors.IsNotFound(err) {
		return plan.Order{}
	}
	namespace := s.policies.Namespace(subject.Name)
	if namespace.Deleted.IsZero() {
		namespace.Deleted = s.Clock.Now()
	}
	t, err := s.Observer.Teardowns.Teardown(ctx, s.policies.WithNamespace(namespace), subject.Name, cache.Cached)
	s.miss("what the namespace waits for", err)
	return t.Order(s.Clock.Now())
}

// order adds a Namespace's hold to a family, with the owners that keep their operator by it.
func (s *Session) order(ctx context.Context, f *explain.Family) {
	if f.Order = s.teardown(ctx, f.Subject); f.Order.Reason != plan.Holding {
		return
	}
	for _, awaited := range f.Order.Awaited {
		for _, owner := range awaited.Owners {
			f.First[owner.UID] = true
		}
	}
}
