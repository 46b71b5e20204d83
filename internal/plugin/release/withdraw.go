package release

import (
	"context"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/act"
	"sexton.dev/sexton/internal/engine"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/plugin/gather"
)

// A withdrawal corrects the records of a command that ends early. A record announces each
// release before it happens, and one that stayed announced would pass for a leak.
type withdrawal struct {
	session *gather.Session
	actor   *act.Actor
	// inFile is true if the records are not in the cluster, so that nobody else writes them.
	inFile bool
}

func (w withdrawal) correct(ctx context.Context, owner *object.Meta, last engine.Summary) error {
	// The command's write of the record may have gone through although its reply was lost.
	announced := last.Status
	if last.Stored != nil {
		announced = last.Stored.Status
	}
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		record, err := w.current(ctx, owner, last)
		if record == nil || !plan.Forced(record.Status) {
			return err
		}
		live, err := w.session.Observer.Reader.Get(ctx, owner.Resource, owner.Namespace, owner.Name)
		if err != nil {
			return err
		}
		var holding []string
		if live != nil && live.UID == owner.UID {
			holding = live.Finalizers
		}
		corrected := record.DeepCopy()
		corrected.Status = plan.Withdraw(record.Status, announced, last.Status, holding, w.session.User)
		if equality.Semantic.DeepEqual(corrected.Status, record.Status) {
			return nil
		}
		corrected.Spec = v1alpha1.CleanupSpec{} // Nothing of the owner has been read, so the spec stays.
		return w.actor.Apply(ctx, plan.Sequence{plan.Record{On: plan.On{Object: owner}, Cleanup: corrected, Over: record}})[0].Err
	})
}

// current returns the owner's record, or nil if there is none.
func (w withdrawal) current(ctx context.Context, owner *object.Meta, last engine.Summary) (*v1alpha1.Cleanup, error) {
	if w.inFile {
		return last.Stored, nil
	}
	record, err := w.session.Clients.Records.Get(ctx, plan.RecordName(owner), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil // Absence is an answer.
	}
	return record, err
}
