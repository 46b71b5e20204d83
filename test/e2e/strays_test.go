package e2e

import (
	"fmt"
	"testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// The search takes the kinds that are not opted in one by one, so its pace depends on how many the cluster has.
func TestStrayFinalizerFromABackupIsRemoved(t *testing.T) {
	s := openShop(harness.Private(t))
	queues, stray := s.Kind("Queue", harness.NotOptedIn()), harness.Finalizer(v1alpha1.Finalizer)
	early := s.Create(queues.New(s.namespace, "early", stray))
	s.startSexton()
	s.awaitFreeOfSexton(early)

	// Each change of settings has its kind listed, which must not cost the other kinds their turns.
	tickets := s.Kind("Ticket", harness.NotOptedIn())
	s.createMany(t, 500, func(i int) *harness.Object { return tickets.New(s.namespace, fmt.Sprint("ticket-", i)) })
	for i := range 15 {
		marked := s.Create(tickets.New(s.namespace, fmt.Sprint("marked-", i), stray))
		s.Configure(tickets, "workers", fmt.Sprint(i+1))
		s.awaitFreeOfSexton(marked)
	}

	living := []*harness.Object{
		s.Create(s.memcached.New(s.PlainNamespace("plain"), "living", stray)),
		s.Create(queues.New(s.namespace, "living", stray)),
	}
	deleted := s.Create(queues.New(s.namespace, "deleted", stray))
	s.Delete(deleted)
	s.AwaitGone(deleted)
	s.awaitFreeOfSexton(living...)

	// With these to come first, the next turn of queues is further off than a test waits.
	for i := range 20 {
		s.Kind(fmt.Sprint("Spare", i), harness.NotOptedIn())
	}
	hanging := s.Create(harness.Namespace("hanging"))
	s.Create(queues.New(hanging.GetName(), "restored", stray))
	s.Delete(hanging)
	s.AwaitGone(hanging)
}
