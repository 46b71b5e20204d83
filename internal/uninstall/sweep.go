package uninstall

import (
	"context"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/store"
)

const (
	editsAtOnce = 8
	// mostErrors bounds the errors that one sweep returns.
	mostErrors = 5
)

// Sweeper takes Sexton's marks off objects that no watch covers. The
// uninstall uses it for everything, and the controller for what is no longer opted in.
type Sweeper struct {
	Store  *store.Store
	Writer *bypass.Writer
}

// Swept is what one pass over a resource did.
type Swept struct {
	Seen, Edited int
	// Again is true if some failure will pass in a moment.
	Again bool
	// Partial is true if some labels had to stay.
	Partial bool
}

// Sweep lists a resource live, and takes off each object the marks that takeBack names. It goes on after a failure.
func (s Sweeper) Sweep(
	ctx context.Context,
	resource *object.Resource,
	selection metav1.ListOptions,
	takeBack func(*object.Meta) object.Edit,
) (Swept, error) {
	var (
		mu    sync.Mutex
		swept Swept
		errs  []error
		group errgroup.Group
	)
	group.SetLimit(editsAtOnce)
	note := func(err error) {
		mu.Lock()
		defer mu.Unlock()
		switch {
		case err == nil:
			swept.Edited++
		case errors.Is(err, kube.ErrLabelsUnchanged):
			swept.Edited++
			swept.Partial = true
		case errors.Is(err, bypass.ErrTransient):
			swept.Again = true
		case len(errs) < mostErrors:
			errs = append(errs, err)
		}
	}

	seen := 0
	listErr := s.Store.Live.Each(ctx, resource, "", selection, func(m *object.Meta) error {
		seen++
		if edit := takeBack(m); !edit.Empty() {
			group.Go(func() error {
				note(s.TakeBack(ctx, m, edit))
				return nil
			})
		}
		return nil
	})
	_ = group.Wait() // Each error is in errs.

	swept.Seen = seen
	// NotFound means that the resource's CRD has just gone.
	return swept, errors.Join(slices.Insert(errs, 0, client.IgnoreNotFound(listErr))...)
}

// TakeBack makes an edit that takes Sexton's own marks off an object.
// Outside a deletion, that is the only write that is worth a bypass.
func (s Sweeper) TakeBack(ctx context.Context, m *object.Meta, edit object.Edit) error {
	p := link.PolicyBehind(m, s.Store.Policies())
	return s.Writer.Write(ctx, m, p, func() error { return s.Writer.EditLinks(ctx, m, edit) })
}
