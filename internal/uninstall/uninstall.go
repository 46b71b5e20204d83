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
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/store"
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
	clients *kube.Clients
	clock   clock.Clock
	say     func(string)

	store     *store.Store
	diagnoser *bypass.Diagnoser
	writer    *bypass.Writer
	// incomplete is true once something had to be left for good.
	incomplete bool
}

// Run uninstalls. Records stay. It tells say of its progress, and of each resource
// that it could not read, which fails it only if it might succeed next time.
func Run(ctx context.Context, clients *kube.Clients, clock clock.Clock, in Installation, say func(string)) error {
	self, err := clients.Username(ctx)
	if err != nil {
		return err
	}
	u := &uninstaller{Installation: in, clients: clients, clock: clock, say: say}
	u.store = store.New(clients, config.Options{Namespace: in.Namespace}, clock)
	u.diagnoser = bypass.NewDiagnoser(clients, u.store.Policies, self, clock)
	events := kube.NewEventRecorder(clients, u.store.Policies, in.Namespace, clock)
	events.Echo = say
	u.writer = bypass.NewForcedWriter(u.diagnoser, events)

	// While either runs, it would put back what is taken.
	say("Stopping the webhook and the controller")
	for _, step := range []func(context.Context) error{u.removeWebhooks, u.stop, u.store.Settings.Load, u.unmarkNamespaces, u.takeBack, u.removeOwn} {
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
	for _, resource := range u.store.Policies().Sweepable() {
		errs = append(errs, u.sweep(ctx, resource))
	}
	return errors.Join(append(errs, u.writer.Exemptions.End(context.WithoutCancel(ctx)), u.writer.Exemptions.Clear(ctx))...)
}

func (u *uninstaller) dropWitnesses(ctx context.Context) error {
	return u.store.Live.Each(ctx, kube.Leases, "", metav1.ListOptions{LabelSelector: v1alpha1.WitnessKey}, func(witness *object.Meta) error {
		// One that has just changed loses its finalizer in the sweep, and then goes with its owner.
		outcome := u.writer.Outcome(ctx, "delete", witness, u.writer.DeleteWitness(ctx, witness))
		if outcome.Failed() && !outcome.Stale {
			return outcome.Err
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
		swept, err := Sweeper{u.store, u.writer}.Sweep(ctx, resource, metav1.ListOptions{}, erase)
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
	if p := u.store.Policies().Kind(resource.GroupKind()); err == nil || p != nil && p.Mode > config.Off && !apierrors.IsForbidden(err) {
		return false
	}
	return apierrors.IsServiceUnavailable(err) || apierrors.IsMethodNotSupported(err) ||
		u.diagnoser.Diagnose(ctx, err, "list", &object.Meta{Resource: resource}).Blocker != nil
}
