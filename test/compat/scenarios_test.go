package compat

import (
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// A scenario is one way to delete owners. It acts on all its cells at once, and on both sides of each.
type scenario struct {
	id string
	// act is nil if nothing is deleted. The sides are compared once the cluster has settled after it.
	act func(s *stage, cells []*cell)
	// undo, if set, then brings the operators back.
	undo func(s *stage)
	// mayRelease is true where Sexton is meant to remove an operator's finalizer by force, at a deadline.
	mayRelease bool
}

// scenarios are played in this order. The uninstall comes before the other deletions,
// because it would also release the owners that they leave waiting.
var scenarios = []*scenario{
	{id: "creation"},
	{
		id: "uninstalled",
		act: func(s *stage, cells []*cell) {
			for _, o := range s.operators {
				o.stop()
				o.uninstall()
			}
			s.preview(cells, theLaterOwner)
			s.deleteOwners(cells)
			s.awaitReleases(cells)
		},
		// What the control's operator does on its return shows what it would have kept.
		undo: func(s *stage) {
			for _, o := range s.operators {
				o.deploy()
				o.start()
			}
		},
		mayRelease: true,
	},
	{
		id: "background",
		act: func(s *stage, cells []*cell) {
			s.preview(cells, theFirstOwner)
			s.deleteOwners(cells)
		},
	},
	{
		id: "foreground",
		act: func(s *stage, cells []*cell) {
			s.preview(cells, theLaterOwner, "--cascade=foreground")
			s.whileOperatorsAreBusy(func() { s.deleteOwners(cells, harness.Foreground) })
		},
	},
	{
		id: "restart",
		act: func(s *stage, cells []*cell) {
			for _, o := range s.operators {
				o.stop()
				o.install.StopPod()
			}
			s.preview(cells, theLaterOwner)
			s.deleteOwners(cells)
			s.settle()
			s.awaitRecords(cells)
			expectWhyAgreesWithRecords(s.t, s.Env)
			for _, o := range s.operators {
				o.install.StartPod()
				o.start()
			}
		},
	},
	{
		id: "namespace",
		act: func(s *stage, cells []*cell) {
			s.preview(cells, func(c *cell) *harness.Object { return harness.Namespace(c.sexton.namespace) })
			s.whileOperatorsAreBusy(func() {
				for _, c := range cells {
					s.Delete(harness.Namespace(c.sexton.namespace))
					s.Delete(harness.Namespace(c.control.namespace))
				}
			})
		},
		mayRelease: true,
	},
}

func theFirstOwner(c *cell) *harness.Object { return c.sexton.owners[0] }

func theLaterOwner(c *cell) *harness.Object { return c.sexton.owners[1] }

// awaitRecords waits for those of the owners that wait for their operator. That takes 30 seconds.
func (s *stage) awaitRecords(cells []*cell) {
	for _, c := range cells {
		if current := s.Find(theLaterOwner(c)); current != nil && hasFinalizer(current) {
			s.AwaitRecord(current, "exists", func(*v1alpha1.Cleanup) bool { return true })
		}
	}
}

func (s *stage) deleteOwners(cells []*cell, options ...client.DeleteOption) {
	for _, c := range cells {
		for _, side := range c.sides() {
			for _, owner := range side.owners {
				s.Delete(owner, options...)
			}
		}
	}
}

// whileOperatorsAreBusy lets Kubernetes do all that it can before the operators react. Otherwise
// the two would race, and the control would end differently from run to run.
func (s *stage) whileOperatorsAreBusy(act func()) {
	for _, o := range s.operators {
		o.controller.mu.Lock()
		defer o.controller.mu.Unlock()
	}
	s.operatorsAreBusy = true
	act()
	s.settle()
	s.operatorsAreBusy = false
}

// awaitReleases waits until Sexton has released the owners of the uninstalled operators,
// and has had its chance with those that it is meant to leave.
func (s *stage) awaitReleases(cells []*cell) {
	s.settleWith(func(w *world) []string {
		var pending []string
		for _, c := range cells {
			for _, object := range w.byNamespace[c.sexton.namespace] {
				if c.operator.isOptedIn(object.Kind) && !c.operator.neverReleased {
					pending = append(pending, "Sexton has not released "+describe(object))
				}
			}
		}
		return pending
	})
	s.Survive()
}
