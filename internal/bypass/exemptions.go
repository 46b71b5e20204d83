package bypass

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

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/object"
)

// An exemption lasts this long after the last plan that needed it, so that a backlog shares one.
const exemptionLifetime = 2 * time.Second

// Exemptions adds and removes the match conditions that exempt Sexton's writes from
// dead webhooks. Their names say whose they are, so no state is needed to find them after a crash.
type Exemptions struct {
	clients *kube.Clients
	self    string
	clock   clock.PassiveClock

	// mu is held while the configurations are brought in line with held.
	mu   sync.Mutex
	held map[exemption]time.Time
	// aligned is when the configurations were last in line.
	aligned time.Time
	// dirty is true while a condition of this process's may be in a configuration.
	dirty bool
	// added is called for each new exemption.
	added func()
}

type exemption struct {
	webhook  string
	resource schema.GroupResource
}

func newExemptions(clients *kube.Clients, self string, clock clock.PassiveClock) *Exemptions {
	return &Exemptions{clients: clients, self: self, clock: clock, held: map[exemption]time.Time{}, added: func() {}}
}

func (e *Exemptions) add(ctx context.Context, dead DeadWebhook) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	now := e.clock.Now()
	if now.After(dead.Until) {
		return nil // The write will show whether the webhook is still dead.
	}
	key := exemption{dead.String(), dead.Resource.GVR().GroupResource()}
	_, held := e.held[key]
	e.held[key] = now.Add(min(exemptionLifetime, dead.Until.Sub(now)))
	e.dirty = true
	if !held {
		metrics.Bypasses.Inc()
		e.added()
	}
	// Even one that is held is checked now and then: a deployment tool may have taken the condition out.
	if held && now.Sub(e.aligned) < exemptionLifetime/2 {
		return nil
	}
	e.aligned = time.Time{}
	err := e.align(ctx, false)
	if err == nil {
		e.aligned = now
	}
	return err
}

// OnAdd sets a function to call for each new exemption, which must not block.
func (e *Exemptions) OnAdd(added func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.added = added
}

// NextExpiry is when Expire next has something to take out. It is zero if this process holds no exemption.
func (e *Exemptions) NextExpiry() time.Time {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.held) == 0 {
		return time.Time{}
	}
	return slices.MinFunc(slices.Collect(maps.Values(e.held)), time.Time.Compare)
}

// Expire takes out the exemptions that are no longer needed.
func (e *Exemptions) Expire(ctx context.Context) error {
	return e.revoke(ctx, false, func(until time.Time) bool { return !e.clock.Now().Before(until) })
}

// End takes out all of this process's exemptions.
func (e *Exemptions) End(ctx context.Context) error {
	return e.revoke(ctx, false, func(time.Time) bool { return true })
}

// Clear takes out the exemptions that any crashed process left behind.
func (e *Exemptions) Clear(ctx context.Context) error {
	return e.revoke(ctx, true, func(time.Time) bool { return false })
}

func (e *Exemptions) revoke(ctx context.Context, everyones bool, ended func(until time.Time) bool) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	before := len(e.held)
	maps.DeleteFunc(e.held, func(_ exemption, until time.Time) bool { return ended(until) })
	left := len(e.held)
	if !everyones && (!e.dirty || left > 0 && left == before) {
		return nil
	}
	err := e.align(ctx, everyones)
	e.dirty = left > 0 || e.dirty && err != nil
	return err
}

// align makes the cluster's conditions of this user's, or of everyone's, those that are held.
func (e *Exemptions) align(ctx context.Context, everyones bool) error {
	configurations, err := e.clients.WebhookConfigurations(ctx)
	if err != nil {
		return err
	}
	prefix := e.prefix()
	if everyones {
		prefix = v1alpha1.BypassPrefix
	}
	isExemption := func(c admissionv1.MatchCondition) bool { return strings.HasPrefix(c.Name, prefix) }
	var errs []error
	for _, configuration := range configurations {
		patch := kube.PatchAt(configuration.ResourceVersion)
		for i, hook := range configuration.Webhooks {
			webhook := Webhook{Configuration: configuration.Resource, Object: configuration.Name, Name: hook.Name}
			want := slices.DeleteFunc(slices.Clone(hook.MatchConditions), isExemption)
			want = append(want, e.conditions(webhook)...)
			if !slices.Equal(want, hook.MatchConditions) {
				patch = patch.Set(want, "webhooks", strconv.Itoa(i), "matchConditions")
			}
		}
		if len(patch) > 1 {
			target := &object.Meta{Resource: configuration.Resource, Name: configuration.Name}
			errs = append(errs, e.clients.Patch(ctx, target, patch))
		}
	}
	return errors.Join(errs...)
}

func (e *Exemptions) prefix() string {
	return fmt.Sprintf("%s%08x-", v1alpha1.BypassPrefix, uint64(object.DigestOf(e.self))>>32)
}

func (e *Exemptions) conditions(webhook Webhook) []admissionv1.MatchCondition {
	const expression = "!(%s && !(has(request.dryRun) && request.dryRun) && " +
		"request.resource.group == %s && request.resource.resource == %s)"
	var conditions []admissionv1.MatchCondition
	for key := range e.held {
		if key.webhook == webhook.String() {
			conditions = append(conditions, admissionv1.MatchCondition{
				Name: fmt.Sprintf("%s%08x", e.prefix(), uint64(object.DigestOf(key.resource.String()))>>32),
				Expression: fmt.Sprintf(expression,
					kube.CELOwnWrite(e.self),
					kube.CELString(key.resource.Group),
					kube.CELString(key.resource.Resource)),
			})
		}
	}
	slices.SortFunc(conditions, func(x, y admissionv1.MatchCondition) int { return strings.Compare(x.Name, y.Name) })
	return conditions
}
