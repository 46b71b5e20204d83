// Package webhook serves admission. Each webhook has one admission.Handler, in a file of its own, and
// failopen.go wraps them all, so that a request that cannot be judged is allowed.
package webhook

import (
	"context"
	"net/http"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/internal/registration"
	"sexton.dev/sexton/internal/store"
)

// Sources are what the handlers decide on.
type Sources struct {
	Settings interface {
		Policies() *config.Set
		Ready() error
	}
	Cache interface {
		CachedOwners(wanted link.Lookups, policies *config.Set) link.Owners
		OwnersSynced(m *object.Meta) bool
		Forbidden(kind schema.GroupKind) bool
		FinalizerUse(kind schema.GroupKind) link.FinalizerUse
	}
	// Reader, Protection and Clients must not wait behind the controllers' rate limit.
	Reader     *store.Reader
	Protection protect.Reader
	Clients    *kube.Clients
	Clock      clock.PassiveClock
	// Events and FollowUps are the only side effects, and a dry run has none.
	Events interface {
		Record(context.Context, ...kube.Event) bool
	}
	FollowUps interface{ Add(protect.FollowUp) }
}

// New returns all of Sexton's webhooks, by the path at which to serve each.
func New(sources Sources, log logr.Logger) map[string]http.Handler {
	handlers := map[registration.Webhook]admission.Handler{
		registration.Owners:     ownersHandler{sources},
		registration.Dependents: dependentsHandler{sources},
		registration.Settings:   settingsHandler{sources},
		registration.Teardown:   newTeardownHandler(sources),
		registration.Guard:      guardHandler{sources},
	}
	webhooks := map[string]http.Handler{}
	for name, handler := range handlers {
		webhooks[name.Path()] = newFailOpen(name, handler, sources.Clock, log)
	}
	return webhooks
}
