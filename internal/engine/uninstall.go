package engine

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/act"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/observe"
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

// Uninstall stops Sexton, and then takes back what it put on other objects.
// Records stay. It tells say of its progress, and of each resource that it
// could not read, which fails it only if it might succeed next time.
func Uninstall(ctx context.Context, clients *cluster.Clients, clock clock.Clock, in Installation, say func(string)) error {
	self, err := clients.Username(ctx)
	if err != nil {
		return err
	}
	events := act.NewEvents(clients, in.Namespace)
	events.Echo = say
	observer := observe.New(clients, policy.Options{Namespace: in.Namespace}, self, clock)
	e := New(observer, act.New(clients, self), events, Options{Forced: true})

	// While either runs, it would put back what is taken.
	say("Stopping the webhook and the controller")
	if err := e.actor.Remove(ctx, cluster.MutatingWebhooks, "", in.WebhookConfiguration); err != nil {
		return err
	}
	if err := e.actor.Stop(ctx, in.Namespace, in.Deployment); err != nil {
		return err
	}
	if err := observer.Settings.Load(ctx); err != nil {
		return err
	}

	errs := []error{e.observer.Each(ctx, cluster.Leases, "", metav1.ListOptions{LabelSelector: v1alpha1.WitnessKey}, func(witness *object.Meta) error {
		return e.actor.DropWitness(ctx, witness)
	})}
	erase := link.Erase
	if in.Purge {
		erase = link.Purge
	}
	skipped := false
	for _, resource := range e.observer.Policies().Sweepable() {
		swept, err := e.sweep(ctx, resource, metav1.ListOptions{}, erase)
		if swept.Edited > 0 {
			say(fmt.Sprintf("Took Sexton's marks off %d %s", swept.Edited, resource))
		}
		if swept.Seen == 0 && e.outOfReach(ctx, resource, err) {
			skipped = true
			say(fmt.Sprintf("Skipped %s: %v", resource, err))
		} else {
			errs = append(errs, err)
		}
	}
	errs = append(errs, e.actor.EndExemptions(context.WithoutCancel(ctx)), e.actor.ClearExemptions(ctx))
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if err := errors.Join(e.actor.Remove(ctx, cluster.Leases, in.Namespace, LeaderLease), e.actor.Remove(ctx, cluster.Secrets, in.Namespace, in.CASecret)); err != nil {
		return err
	}
	// A Secret that stays is no reason to keep Sexton.
	if err := e.actor.TieSecretToCertificate(ctx, in.Namespace, in.Deployment); err != nil {
		say(fmt.Sprintf("If cert-manager issued Sexton's certificate, its Secret will stay: %v", err))
	}
	switch {
	case skipped || e.unwritable.Len() > 0:
		say("Sexton has taken back all that it could. What it had to leave is named above.")
	case in.Purge:
		say("Nothing of Sexton's is left on other objects.")
	default:
		say("Nothing of Sexton's is left on other objects but the annotation " + v1alpha1.AddedByKey + ", which --purge removes.")
	}
	return nil
}

// outOfReach reports whether a resource cannot be listed for a lasting reason,
// and is not a kind that was opted in, whose owners would keep the finalizer.
func (e *Engine) outOfReach(ctx context.Context, resource *object.Resource, err error) bool {
	if p := e.observer.Policies().Kind(resource.GroupKind()); err == nil || p != nil && p.Stance > policy.Off && !apierrors.IsForbidden(err) {
		return false
	}
	return apierrors.IsServiceUnavailable(err) || apierrors.IsMethodNotSupported(err) ||
		e.observer.Diagnose(ctx, err, "list", &object.Meta{Resource: resource}).Blocker != nil
}
