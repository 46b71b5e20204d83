// Package uninstall stops Sexton, and takes back what it put on other objects.
package uninstall

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/act"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/engine"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/observe"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/policy"
)

// LeaderLease is the name of the Lease for leader election.
const LeaderLease = "sexton"

// Installation names the objects of one Sexton.
type Installation struct {
	Namespace, Deployment, WebhookConfiguration, CASecret string
	// Purge asks that the owners' notes go too.
	Purge bool
}

type uninstaller struct {
	Installation
	clients *cluster.Clients
	clock   clock.Clock
	say     func(string)

	observer *observe.Observer
	actor    *act.Actor
	engine   *engine.Engine
	// incomplete is true once something had to be left for good.
	incomplete bool
}

// Run uninstalls. Records stay. It tells say of its progress, and of each resource
// that it could not read, which fails it only if it might succeed next time.
func Run(ctx context.Context, clients *cluster.Clients, clock clock.Clock, in Installation, say func(string)) error {
	self, err := clients.Username(ctx)
	if err != nil {
		return err
	}
	u := &uninstaller{Installation: in, clients: clients, clock: clock, say: say}
	u.observer = observe.New(clients, policy.Options{Namespace: in.Namespace}, self, clock)
	u.actor = act.New(clients, self, in.Namespace, u.observer.Blockers, clock)
	events := act.NewEvents(clients, in.Namespace, clock)
	events.Echo = say
	u.engine = engine.New(u.observer, u.actor, events, engine.Options{Clock: clock, Forced: true})

	// While either runs, it would put back what is taken.
	say("Stopping the webhook and the controller")
	for _, step := range []func(context.Context) error{u.removeWebhooks, u.stop, u.observer.Settings.Load, u.pokeNamespaces, u.takeBack, u.removeOwn} {
		if err := step(ctx); err != nil {
			return err
		}
	}

	if warning := Unresolved(ctx, clients, in.Namespace); warning != "" {
		say("Warning: " + warning)
	}
	switch {
	case u.incomplete:
		say("Sexton has taken back all that it could. What it had to leave is named above.")
	case in.Purge:
		say("Nothing of Sexton's is left on other objects.")
	default:
		say("Nothing of Sexton's is left on other objects but the annotation " + v1alpha1.AddedByKey + ", which --purge removes.")
	}
	return nil
}

func (u *uninstaller) takeBack(ctx context.Context) error {
	errs := []error{u.dropWitnesses(ctx)}
	for _, resource := range u.observer.Settings.Policies().Sweepable() {
		errs = append(errs, u.sweep(ctx, resource))
	}
	return errors.Join(append(errs, u.actor.EndExemptions(context.WithoutCancel(ctx)), u.actor.ClearExemptions(ctx))...)
}

func (u *uninstaller) dropWitnesses(ctx context.Context) error {
	return u.observer.Reader.Each(ctx, cluster.Leases, "", metav1.ListOptions{LabelSelector: v1alpha1.WitnessKey}, func(witness *object.Meta) error {
		// One that has just changed loses its finalizer in the sweep, and then goes with its owner.
		if result := u.actor.Apply(ctx, plan.Sequence{plan.DropWitness{On: plan.On{Object: witness}}})[0]; result.Failed() && !result.Stale {
			return result.Err
		}
		return nil
	})
}

// sweep goes over a resource until no write is left that met a newer version or a dead webhook.
func (u *uninstaller) sweep(ctx context.Context, resource *object.Resource) error {
	erase := link.Erase
	if u.Purge {
		erase = link.Purge
	}
	const rounds = 20
	for round := range rounds {
		swept, err := u.engine.Sweep(ctx, resource, metav1.ListOptions{}, erase)
		if u.incomplete = u.incomplete || swept.Partial; swept.Edited > 0 {
			u.say(fmt.Sprintf("Took Sexton's marks off %d %s", swept.Edited, resource))
		}
		switch {
		case swept.Seen == 0 && u.outOfReach(ctx, resource, err):
			u.incomplete = true
			u.say(fmt.Sprintf("Skipped %s: %v", resource, err))
			return nil
		case !swept.Again:
			return err
		}
		u.clock.Sleep(time.Duration(round) * 50 * time.Millisecond)
	}
	return fmt.Errorf("some %s still have Sexton's marks, because they keep changing or a dead webhook cannot be bypassed", resource)
}

// outOfReach reports whether a resource cannot be listed for a lasting reason,
// and is not a kind that was opted in, whose owners would keep the finalizer.
func (u *uninstaller) outOfReach(ctx context.Context, resource *object.Resource, err error) bool {
	if p := u.observer.Settings.Policies().Kind(resource.GroupKind()); err == nil || p != nil && p.Mode > policy.Off && !apierrors.IsForbidden(err) {
		return false
	}
	return apierrors.IsServiceUnavailable(err) || apierrors.IsMethodNotSupported(err) ||
		u.observer.Blockers.Diagnose(ctx, err, "list", &object.Meta{Resource: resource}).Blocker != nil
}
