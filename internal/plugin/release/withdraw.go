package release

import (
	"context"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/gather"
	"sexton.dev/sexton/internal/record"
)

// A withdrawal corrects the records of a command that ends early. A record announces each
// release before it happens, and one that stayed announced would pass for a leak.
type withdrawal struct {
	session *gather.Session
	storage record.Storage
	// inFile is true if the records are not in the cluster, so that nobody else writes them.
	inFile bool
}

func (w withdrawal) correct(ctx context.Context, owner *object.Meta, last deletion.Summary) error {
	// The command's write of the record may have gone through although its reply was lost.
	announced := last.Status
	if last.Stored != nil {
		announced = last.Stored.Status
	}
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		cleanup, err := w.current(ctx, owner, last)
		if cleanup == nil || !record.Forced(cleanup.Status) {
			return err
		}
		live, err := w.session.Reader.Live.Get(ctx, owner.Resource, owner.Namespace, owner.Name)
		if err != nil {
			return err
		}
		var holding []string
		if live != nil && live.UID == owner.UID {
			holding = live.Finalizers
		}
		corrected := cleanup.DeepCopy()
		corrected.Status = deletion.Withdraw(cleanup.Status, announced, last.Status, holding, w.session.User)
		if equality.Semantic.DeepEqual(corrected.Status, cleanup.Status) {
			return nil
		}
		corrected.Spec = v1alpha1.CleanupSpec{} // Nothing of the owner has been read, so the spec stays.
		_, err = w.storage.Store(ctx, corrected, cleanup)
		return err
	})
}

// current returns the owner's record, or nil if there is none.
func (w withdrawal) current(ctx context.Context, owner *object.Meta, last deletion.Summary) (*v1alpha1.Cleanup, error) {
	if w.inFile {
		return last.Stored, nil
	}
	record, err := w.session.Clients.Records.Get(ctx, record.Name(owner), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil // Absence is an answer.
	}
	return record, err
}
