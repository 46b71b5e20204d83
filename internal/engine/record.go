package engine

import (
	"context"
	"fmt"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/plan"
)

// recall takes over the record's status if somebody else has written it: an earlier leader, or a person's command.
func (e *Engine) recall(ctx context.Context, d *deletion, owner link.Owner) error {
	if heading, found := e.observer.Heading(owner.UID); found && !d.doubted {
		// Versions have no order to rely on, since restoring etcd sets them back.
		d.doubted = d.stored == nil || heading.ResourceVersion != d.stored.ResourceVersion && heading.ResourceVersion != d.watched
		d.watched = heading.ResourceVersion
	}
	if d.doubted = d.doubted && e.options.Recorder == nil; !d.doubted {
		return nil
	}
	record, err := e.observer.Record(ctx, owner.Meta)
	if err != nil {
		return err
	}
	if d.stored, d.doubted = nil, false; record != nil {
		// A bypass that lost a race for the record goes along with the next write, or it might lose every one.
		bypassed := slices.Concat(record.Status.Bypassed, d.status.Bypassed)
		slices.Sort(bypassed)
		d.stored, d.status = slim(*record), record.Status
		d.status.Bypassed = slices.Compact(bypassed)
	}
	return nil
}

// slim is a record without its bulk, which no later step needs.
func slim(record v1alpha1.Cleanup) *v1alpha1.Cleanup {
	record.Spec.Manifest, record.ManagedFields = nil, nil
	return &record
}

// recordIfNeeded reports whether the record, if the plan wants one, is now current.
func (st *step) recordIfNeeded(ctx context.Context) bool {
	if !st.next.Record {
		return true
	}
	err := st.record(ctx, false)
	if err != nil {
		st.errs = append(st.errs, err)
	}
	return err == nil
}

// record stores the plan's status. Before a release it always writes, since
// only that proves that the record exists, and it insists on the manifest.
func (st *step) record(ctx context.Context, releasing bool) error {
	s := st.snapshot
	record := plan.RecordOf(s, &st.next)
	if st.stored != nil && !releasing && !plan.Outdated(st.stored.Status, record.Status, s.Policy) {
		return nil
	}
	if !s.Owner.Gone && !st.letGo {
		whole, err := st.observer.Manifest(ctx, s.Owner.Meta)
		if whole != nil {
			err = plan.SetManifest(record, whole)
		}
		if err != nil && releasing {
			return err
		}
	}
	var recorder Recorder = st.actor
	if st.options.Recorder != nil {
		recorder = st.options.Recorder
	}
	stored, err := recorder.Store(ctx, record, st.stored)
	if err != nil {
		st.doubted = apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || st.stored != nil && apierrors.IsNotFound(err)
		return fmt.Errorf("storing Cleanup %s: %w", record.Name, err)
	}
	st.stored = slim(*stored)
	return nil
}

// bypass permits this deletion's writes past dead webhooks, each once it is on the record.
func (st *step) bypass() *bypass {
	var mu sync.Mutex
	return &bypass{policy: st.snapshot.Policy, about: st.snapshot.Owner.Meta, record: func(ctx context.Context, webhook plan.Webhook) error {
		mu.Lock()
		defer mu.Unlock()
		if st.stored != nil && slices.Contains(st.stored.Status.Bypassed, webhook.String()) {
			return nil
		}
		if !slices.Contains(st.next.Status.Bypassed, webhook.String()) {
			st.next.Status.Bypassed = append(slices.Clone(st.next.Status.Bypassed), webhook.String())
		}
		err := st.record(ctx, false)
		if st.stored == nil && (apierrors.IsNotFound(err) || apierrors.IsForbidden(err)) {
			return nil // No record can exist, so no release can happen. Sexton's own finalizer must still come off.
		}
		st.snapshot.Recorded = st.stored != nil
		return err
	}}
}
