package controllers

import (
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"sexton.dev/sexton/internal/cache"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/scope"
)

// A scope that somebody keeps rewriting is put back a few times at once, and then only now and then.
const (
	restoreBurst = 5
	restoreEvery = time.Minute
)

// registrar is what register remembers. Its pool has one key, so it needs no lock.
type registrar struct {
	scopes map[string]scope.Scope
	writes *rate.Limiter
}

// register makes the webhook's rules follow the opted-in kinds.
func (c *Controllers) register(ctx context.Context, _ struct{}) (time.Duration, error) {
	if err := c.settings.Ready(); err != nil {
		return 0, nil // The first settings queue it again.
	}
	r := &c.registrar
	policies := c.settings.Policies()
	scopes := scope.Of(policies, c.options.Username)
	scopes[scope.Guard.Name()] = scope.OfGuard(policies, c.guardedOperators(policies), c.options.Username)
	if !reflect.DeepEqual(scopes, r.scopes) {
		*r = registrar{scopes: scopes, writes: rate.NewLimiter(rate.Every(restoreEvery), restoreBurst)}
	}
	if missing := 1 - r.writes.TokensAt(c.clock.Now()); missing > 0 {
		return time.Duration(missing*float64(restoreEvery)) + time.Second, nil
	}
	validating, validatingErr := c.registerValidating(ctx)
	mutating, err := c.actor.Register(ctx, cluster.MutatingWebhooks, c.options.WebhookConfiguration, c.options.WebhookURL, r.scopes)
	if err := errors.Join(err, validatingErr); err != nil {
		return 0, err
	}
	c.registered.Store(true)
	if now := c.clock.Now(); (mutating || validating) && r.writes.AllowN(now, 1) && r.writes.TokensAt(now) < 1 {
		logr.FromContextOrDiscard(ctx).Info("Something keeps rewriting the webhook's scope, so Sexton will wait before it puts it back again",
			"configuration", c.options.WebhookConfiguration, "wait", restoreEvery.String())
	}
	return 0, nil
}

// registerValidating does without a configuration that is not there and cannot be made, as when
// a new image runs under an old manifest. The rest of Sexton does not depend on it.
func (c *Controllers) registerValidating(ctx context.Context) (changed bool, err error) {
	changed, err = c.actor.Register(ctx, cluster.ValidatingWebhooks, c.options.WebhookConfiguration, c.options.WebhookURL, c.registrar.scopes)
	missing := apierrors.IsNotFound(err) || apierrors.IsForbidden(err)
	if err != nil && !missing {
		return false, err
	}
	if known := c.cannotRefuse.Swap(missing); missing && !known {
		logr.FromContextOrDiscard(ctx).Error(err, "Without its ValidatingWebhookConfiguration, Sexton orders no teardown and guards no operator: "+
			"apply the chart or the manifests of this version")
	}
	return changed, nil
}

// followRegistration puts the rules back if an upgrade or a person takes them out.
func (c *Controllers) followRegistration(ctx context.Context, resource *object.Resource) {
	name := c.options.WebhookConfiguration
	cache.Feed[string]{
		Source: cluster.SourceOf(c.clients.Objects(resource, ""), cluster.Named(name)),
		Trim:   func(obj runtime.Object) (string, bool) { return cluster.MetadataOf(obj).GetResourceVersion(), true },
		Sink:   cache.NewMirror(func(string) string { return name }, func(string, bool) { c.registration.Add(struct{}{}) }),
	}.Run(ctx, cache.NewHealth(ctx, resource.String()+"/"+name, c.clock))
}
