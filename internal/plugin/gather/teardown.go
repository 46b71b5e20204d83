package gather

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/explain"
	"sexton.dev/sexton/internal/protect"
)

// teardown is the webhook's verdict on a Namespace, as if it were deleted now unless it has been. Nothing is assumed of the opt-in.
func (s *Session) teardown(ctx context.Context, subject *object.Meta) protect.NamespaceHold {
	if sexton := s.Background().Sexton; !is(subject, kube.Namespaces) || sexton == explain.Absent || sexton == explain.Down {
		return protect.NamespaceHold{}
	}
	if _, err := s.Clients.WebhookConfiguration(ctx, kube.ValidatingWebhooks, InstallationName); apierrors.IsNotFound(err) {
		return protect.NamespaceHold{}
	}
	namespace := s.policies.Namespace(subject.Name)
	if namespace.Deleted.IsZero() {
		namespace.Deleted = s.Clock.Now()
	}
	t, err := protect.NewTeardownReader(s.Reader.Live, s.Reader.Operators).Read(ctx, s.policies.WithNamespace(namespace), subject.Name, kube.Cached)
	s.miss("what the namespace waits for", err)
	return t.Hold(s.Clock.Now())
}

// order adds a Namespace's hold to a family, with the owners that keep their operator by it.
func (s *Session) order(ctx context.Context, f *explain.Family) {
	if f.Order = s.teardown(ctx, f.Subject); f.Order.Reason != protect.Holding {
		return
	}
	for _, awaited := range f.Order.Awaited {
		for _, owner := range awaited.Owners {
			f.First[owner.UID] = true
		}
	}
}
