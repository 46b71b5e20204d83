package act

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"k8s.io/utils/clock"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
)

// An exemption lasts this long after the last plan that needed it, so that a backlog shares one.
const exemptionLifetime = 2 * time.Second

// Exemptions adds and removes the match conditions that exempt Sexton's writes from
// dead webhooks. Their names say whose they are, so no state is needed to find them after a crash.
type Exemptions struct {
	clients *cluster.Clients
	self    string
	clock   clock.PassiveClock

	// mu is held while the configurations are brought in line with held.
	mu   sync.Mutex
	held map[exemption]time.Time
	// aligned is when they last were, and dirty is true while a condition of this process's may be in one.
	aligned time.Time
	dirty   bool
}

type exemption struct {
	webhook  string
	resource schema.GroupResource
}

func newExemptions(clients *cluster.Clients, self string, clock clock.PassiveClock) *Exemptions {
	return &Exemptions{clients: clients, self: self, clock: clock, held: map[exemption]time.Time{}}
}

func (b *Exemptions) exempt(ctx context.Context, dead plan.DeadWebhook) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := b.clock.Now()
	if now.After(dead.Until) {
		return nil // The write will show whether the webhook is still dead.
	}
	key := exemption{dead.String(), dead.Resource.GVR().GroupResource()}
	_, held := b.held[key]
	b.held[key], b.dirty = slices.MinFunc([]time.Time{now.Add(exemptionLifetime), dead.Until}, time.Time.Compare), true
	if !held {
		metrics.Bypasses.Inc()
	}
	// Even one that is held is checked now and then: a deployment tool may have taken the condition out.
	if held && now.Sub(b.aligned) < exemptionLifetime/2 {
		return nil
	}
	b.aligned = time.Time{}
	err := b.align(ctx, false)
	if err == nil {
		b.aligned = now
	}
	return err
}

// ExpireExemptions takes out those that are no longer needed.
func (b *Exemptions) ExpireExemptions(ctx context.Context) error {
	return b.revoke(ctx, false, func(until time.Time) bool { return b.clock.Now().After(until) })
}

// EndExemptions takes out all of this process's.
func (b *Exemptions) EndExemptions(ctx context.Context) error {
	return b.revoke(ctx, false, func(time.Time) bool { return true })
}

// ClearExemptions takes out those that any crashed process left behind.
func (b *Exemptions) ClearExemptions(ctx context.Context) error {
	return b.revoke(ctx, true, func(time.Time) bool { return false })
}

func (b *Exemptions) revoke(ctx context.Context, everyones bool, ended func(until time.Time) bool) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	before := len(b.held)
	maps.DeleteFunc(b.held, func(_ exemption, until time.Time) bool { return ended(until) })
	left := len(b.held)
	if !everyones && (!b.dirty || left > 0 && left == before) {
		return nil
	}
	err := b.align(ctx, everyones)
	b.dirty = left > 0 || b.dirty && err != nil
	return err
}

// align makes the cluster's conditions of this user's, or of everyone's, those that are held.
func (b *Exemptions) align(ctx context.Context, everyones bool) error {
	configurations, err := b.clients.WebhookConfigurations(ctx)
	if err != nil {
		return err
	}
	prefix := b.prefix()
	if everyones {
		prefix = v1alpha1.BypassPrefix
	}
	var errs []error
	for _, configuration := range configurations {
		patch := cluster.PatchAt(configuration.ResourceVersion)
		for i, hook := range configuration.Webhooks {
			want := slices.DeleteFunc(slices.Clone(hook.MatchConditions), func(c admissionv1.MatchCondition) bool { return strings.HasPrefix(c.Name, prefix) })
			want = append(want, b.conditions(plan.Webhook{Configuration: configuration.Resource, Object: configuration.Name, Name: hook.Name})...)
			if !slices.Equal(want, hook.MatchConditions) {
				patch = patch.Set(want, "webhooks", strconv.Itoa(i), "matchConditions")
			}
		}
		if len(patch) > 1 {
			errs = append(errs, b.patchWebhooks(ctx, configuration.Resource, configuration.Name, patch))
		}
	}
	return errors.Join(errs...)
}

func (b *Exemptions) patchWebhooks(ctx context.Context, resource *object.Resource, name string, patch cluster.Patch) error {
	body, err := patch.JSON()
	if err == nil {
		_, err = b.clients.Objects(resource, "").Patch(ctx, name, types.JSONPatchType, body, metav1.PatchOptions{FieldManager: v1alpha1.FieldManager})
	}
	if err != nil {
		return fmt.Errorf("patching %s %s: %w", resource.Kind, name, err)
	}
	return nil
}

func (b *Exemptions) prefix() string {
	return fmt.Sprintf("%s%08x-", v1alpha1.BypassPrefix, uint64(object.DigestOf(b.self))>>32)
}

func (b *Exemptions) conditions(webhook plan.Webhook) []admissionv1.MatchCondition {
	var conditions []admissionv1.MatchCondition
	for key := range b.held {
		if key.webhook == webhook.String() {
			conditions = append(conditions, admissionv1.MatchCondition{
				Name: fmt.Sprintf("%s%08x", b.prefix(), uint64(object.DigestOf(key.resource.String()))>>32),
				Expression: fmt.Sprintf("!(%s && !(has(request.dryRun) && request.dryRun) && request.resource.group == %s && request.resource.resource == %s)",
					cluster.CELOwnWrite(b.self), cluster.CELString(key.resource.Group), cluster.CELString(key.resource.Resource)),
			})
		}
	}
	slices.SortFunc(conditions, func(x, y admissionv1.MatchCondition) int { return strings.Compare(x.Name, y.Name) })
	return conditions
}
