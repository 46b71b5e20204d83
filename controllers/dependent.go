package controllers

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/uninstall"
)

// DependentReconciler gives a stored object the links that it should have, where the webhook has not.
type DependentReconciler struct{ *shared }

// Reconcile decides from the caches, and again from live reads before it writes.
func (r *DependentReconciler) Reconcile(ctx context.Context, key object.Key) (reconcile.Result, error) {
	m := r.store.Cache.At(key)
	if m == nil {
		return reconcile.Result{}, nil
	}
	r.reportUnknownKey(ctx, m)
	// This is asked first, so that the answer holds for the owners that are found next.
	ownersSynced := r.store.Cache.OwnersSynced(m)
	verdict, err := r.decide(ctx, m)
	if err != nil {
		return reconcile.Result{}, err
	}
	if !ownersSynced {
		// An unknown owner may yet turn up. Only the withdrawal of a link cannot wait for that.
		if verdict.Linked || verdict.Edit.Empty() && slices.ContainsFunc(verdict.Reports, ofUnknownOwner) {
			return requeueAfter(deletion.AwaitEvent, nil)
		}
		verdict.Reports = slices.DeleteFunc(verdict.Reports, ofUnknownOwner)
	}
	for _, report := range verdict.Reports {
		if r.events.Record(ctx, eventOfReport(m, report)) && report.Reason != "" {
			metrics.NotLinked.WithLabelValues(string(report.Reason)).Inc()
		}
	}

	switch {
	case verdict.Edit.Empty():
		return reconcile.Result{}, nil
	case link.NeedsAdmission(m, verdict.Edit):
		return requeueAfter(r.triggerWebhook(ctx, m, verdict))
	case verdict.Linked:
		return requeueAfter(r.limiter.rateLimited(string(m.UID), func() error { return r.link(ctx, m, verdict.Edit) }))
	}
	sweeper := uninstall.Sweeper{Store: r.store, Writer: r.writer}
	return reconcile.Result{}, ignoreUnchangedLabels(sweeper.TakeBack(ctx, m, verdict.Edit))
}

func (r *DependentReconciler) decide(ctx context.Context, m *object.Meta) (link.Verdict, error) {
	policies := r.store.Policies()
	owners := r.store.Cache.CachedOwners(link.LookupsFor(m, nil, policies), policies)
	verdict := link.Decide(link.Input{Object: m, Policies: policies, Owners: owners})
	if verdict.Edit.Empty() && !slices.ContainsFunc(verdict.Reports, ofUnknownOwner) {
		return verdict, nil
	}

	policies, err := r.store.Live.PoliciesFor(ctx, m.Namespace)
	if err != nil {
		return link.Verdict{}, err
	}
	// A cached UID may belong to a deleted namesake, and the collector
	// deletes a dependent with a stale reference at once.
	owners, err = r.store.Live.LiveOwners(ctx, m, link.LookupsFor(m, nil, policies), policies)
	if err != nil {
		return link.Verdict{}, err
	}
	return link.Decide(link.Input{Object: m, Policies: policies, Owners: owners}), nil
}

func ofUnknownOwner(report link.Report) bool { return report.Reason == v1alpha1.ReasonOwnerUnknown }

// triggerWebhook has admission make an edit that would cost the object's applier a conflict if the controller made it.
func (r *DependentReconciler) triggerWebhook(
	ctx context.Context, m *object.Meta, verdict link.Verdict,
) (time.Duration, error) {
	trigger := func() error {
		return r.writer.Write(ctx, m, nil, func() error { return r.writer.TriggerWebhook(ctx, m) })
	}
	if !verdict.Linked {
		return 0, trigger()
	}
	wait, err := r.limiter.rateLimited(string(m.UID), trigger)
	// A webhook that is not reached, or has yet to get its rules, fails open. So look again.
	return cmp.Or(wait, deletion.AwaitEvent), err
}

func (r *DependentReconciler) link(ctx context.Context, m *object.Meta, edit object.Edit) error {
	err := r.writer.Write(ctx, m, nil, func() error { return r.writer.EditLinks(ctx, m, edit) })
	if ignoreUnchangedLabels(err) != nil {
		return err
	}
	metrics.Links.WithLabelValues("controller").Inc()
	logr.FromContextOrDiscard(ctx).V(1).Info("Linked",
		"resource", m.Resource.String(), "namespace", m.Namespace, "name", m.Name)
	return nil
}

// eventOfReport tells of evidence that did not lead to a link, on the owner if one is known.
func eventOfReport(m *object.Meta, report link.Report) kube.Event {
	event := kube.Event{About: cmp.Or(report.Owner, m), Explanation: report.Explanation}
	event.Reason = kube.NotLinked
	if report.Reason == "" {
		event.Reason = kube.WouldLink
	}
	return event
}

// reportUnknownKey tells of a key that does nothing on an owner or a dependent.
func (s *shared) reportUnknownKey(ctx context.Context, m *object.Meta) {
	if problem := link.DescribeUnknownKey(m, s.store.Policies(), s.store.Cache.CachedOwners); problem != "" {
		s.events.Record(ctx, kube.NewEvent(m, kube.BadSettings, problem))
	}
}
