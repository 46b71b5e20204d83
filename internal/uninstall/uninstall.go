// Package uninstall stops Sexton, and takes back what it put on other objects.
package uninstall

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/internal/record"
	"sexton.dev/sexton/internal/rights"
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
	report  func(string)

	store     *store.Store
	diagnoser *bypass.Diagnoser
	writer    *bypass.Writer
	// incomplete is true once something had to be left for good.
	incomplete bool
	// unsearched counts the resources that Sexton has no right to, and no reason to have marked.
	unsearched int
}

// Run uninstalls. Records stay. It reports its progress, and each resource that
// it could not read. Such a resource fails the run only if reading it might succeed next time.
func Run(ctx context.Context, clients *kube.Clients, clock clock.Clock, in Installation, report func(string)) error {
	self, err := clients.Username(ctx)
	if err != nil {
		return err
	}
	u := &uninstaller{Installation: in, clients: clients, clock: clock, report: report}
	newStore := store.New
	if account, isAccount := config.AccountOf(self); isAccount && account.Namespace == in.Namespace {
		newStore = store.NewGranting // The hook runs as Sexton. A person has rights of their own.
	}
	u.store = newStore(clients, config.Options{Namespace: in.Namespace}, clock)
	u.diagnoser = bypass.NewDiagnoser(clients, u.store.Policies, self, clock)
	events := kube.NewEventRecorder(clients, u.store.Policies, in.Namespace, clock)
	events.Echo = report
	u.writer = bypass.NewForcedWriter(u.diagnoser, events)

	// While either runs, it would put back what is taken.
	report("Stopping the webhook and the controller")
	for _, step := range []func(context.Context) error{
		u.removeWebhooks,
		u.stop,
		u.store.Settings.Load,
		u.unmarkNamespaces,
		u.takeBack,
		u.removeOwn,
	} {
		if err := step(ctx); err != nil {
			return err
		}
	}

	if u.unsearched > 0 {
		report(fmt.Sprintf("Sexton has no right to %d other resources. If extra-dependents has named one of those, "+
			"take the links off with your own rights: kubectl sexton uninstall", u.unsearched))
	}
	if warning := Unresolved(ctx, clients, in.Namespace); warning != "" {
		report("Warning: " + warning)
	}
	switch {
	case u.incomplete:
		report("Sexton has taken back all that it could. What it had to leave is named above.")
	case in.Purge:
		report("Nothing of Sexton's is left on other objects.")
	default:
		report("Nothing of Sexton's is left on other objects but the annotation " +
			v1alpha1.AddedByKey + ", which --purge removes.")
	}
	return nil
}

func (u *uninstaller) takeBack(ctx context.Context) error {
	errs := []error{u.deleteWitnesses(ctx), operator.Forget(ctx, u.clients, u.Namespace)}
	resources := u.store.Policies().Sweepable()
	role := u.store.Role()
	if role != nil {
		errs = append(errs, role.Borrow(ctx, rights.Write, resources...))
	}
	for _, resource := range resources {
		errs = append(errs, u.sweep(ctx, resource))
	}
	// After a failure the rights stay, so that a Sexton that is started again takes back the rest.
	if role != nil && errors.Join(errs...) == nil {
		errs = append(errs, role.Empty(ctx))
	}
	errs = append(errs, u.writer.Exemptions.End(context.WithoutCancel(ctx)), u.writer.Exemptions.Clear(ctx))
	return errors.Join(errs...)
}

func (u *uninstaller) deleteWitnesses(ctx context.Context) error {
	witnesses := metav1.ListOptions{LabelSelector: v1alpha1.WitnessKey}
	return u.store.Live.Each(ctx, kube.Leases, "", witnesses, func(witness *object.Meta) error {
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
		var swept Swept
		err := u.store.Role().With(ctx, rights.Write, resource, func() (err error) {
			swept, err = Sweeper{u.store, u.writer}.Sweep(ctx, resource, metav1.ListOptions{}, erase)
			return err
		})
		u.incomplete = u.incomplete || swept.Partial
		if swept.Edited > 0 {
			u.report(fmt.Sprintf("Took Sexton's marks off %d %s", swept.Edited, resource))
		}
		switch {
		case u.store.Role() != nil && swept.Seen == 0 && kube.IsMissingRight(err) && !u.mayBeMarked(resource):
			u.unsearched++
			return nil
		case swept.Seen == 0 && u.outOfReach(ctx, resource, err):
			u.incomplete = true
			u.report(fmt.Sprintf("Skipped %s: %v", resource, err))
			return nil
		case !swept.Again:
			return err
		}
		u.clock.Sleep(time.Duration(round) * 50 * time.Millisecond)
	}
	return fmt.Errorf("some %s still have Sexton's marks, "+
		"because they keep changing or a dead webhook cannot be bypassed", resource)
}

// mayBeMarked reports whether Sexton could have marked a resource to which it has no right.
// Only the webhook needs none, and the webhook marks what some kind's settings cover.
func (u *uninstaller) mayBeMarked(resource *object.Resource) bool {
	policies := u.store.Policies()
	kind := resource.GroupKind()
	covers := func(p *config.Policy) bool { return p.Covers(kind) }
	return policies.Kind(kind) != nil || slices.ContainsFunc(policies.Active(), covers)
}

// outOfReach reports whether a resource cannot be listed for a permanent reason,
// and is not a kind that was opted in, whose owners would keep the finalizer.
func (u *uninstaller) outOfReach(ctx context.Context, resource *object.Resource, err error) bool {
	p := u.store.Policies().Kind(resource.GroupKind())
	optedIn := p != nil && p.Mode > config.Off
	if err == nil || optedIn && !apierrors.IsForbidden(err) {
		return false
	}
	return apierrors.IsServiceUnavailable(err) || apierrors.IsMethodNotSupported(err) ||
		u.diagnoser.Diagnose(ctx, err, "list", &object.Meta{Resource: resource}).Blocker != nil
}

// unmarkNamespaces takes the marks off those that were held, so that Kubernetes tries again at once.
// A failure is only reported: the hold went with the webhook, and the mark goes with its namespace.
func (u *uninstaller) unmarkNamespaces(ctx context.Context) error {
	for _, name := range u.store.Policies().AllTerminating() {
		err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
			namespace, err := u.store.Live.Get(ctx, kube.Namespaces, "", name)
			if namespace == nil {
				return err
			}
			edit := protect.AnnotateNamespace(namespace, "")
			if edit.Empty() {
				return nil
			}
			return client.IgnoreNotFound(u.writer.Edit(ctx, namespace, edit))
		})
		if err != nil {
			u.report(fmt.Sprintf("Namespace %s is no longer held, but may take a minute to go: %v", name, err))
		}
	}
	return nil
}

// Unresolved is the warning for somebody who may go on to delete Sexton's namespace.
// It is empty if no release is unresolved.
func Unresolved(ctx context.Context, clients *kube.Clients, namespace string) string {
	unresolved := map[string]bool{} // A list that starts again shows a record twice.
	_, err := kube.SourceOf(clients.Records, metav1.ListOptions{}).Each(ctx, func(obj runtime.Object) error {
		whole, _ := obj.(*unstructured.Unstructured)
		if cleanup, _ := kube.DecodeRecord(whole); record.Unresolved(cleanup) {
			unresolved[cleanup.Name] = true
		}
		return nil
	})
	var state string
	switch {
	case err != nil && !apierrors.IsNotFound(err):
		state = fmt.Sprintf("The records could not be read (%v), so releases may be unresolved", err)
	case len(unresolved) == 0:
		return ""
	case len(unresolved) == 1:
		state = "1 release is unresolved"
	default:
		state = fmt.Sprintf("%d releases are unresolved", len(unresolved))
	}
	return fmt.Sprintf("%s. Keep namespace %s: its Secrets hold the manifests that a restore needs. "+
		"To list the releases: kubectl sexton leaks -A", state, namespace)
}
