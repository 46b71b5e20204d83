package harness

import (
	"testing"

	"sexton.dev/sexton/test/controlplane"
)

func TestAnotherTestsOptInIsNoWriteToCatchUpOn(t *testing.T) {
	j := newJournal(0)
	j.note(controlplane.Change{Key: "clusterroles/cache-t0001", Revision: 1})
	j.note(controlplane.Change{
		Key:      "clusterroles/sexton-granted",
		Revision: 2,
		Stored:   []byte("t0001.cache.example.com t0002.cache.example.com"),
	})

	if got := j.latest["t0001"]["clusterroles"]; got != 1 {
		t.Errorf("the test waits for revision %d, but its own write was 1", got)
	}
}

func TestRenewalOfALeaseIsNoWriteToCatchUpOn(t *testing.T) {
	j := newJournal(0)
	j.note(controlplane.Change{Key: "leases/sexton-system/sexton-operator-0a1b", Revision: 1})
	j.note(controlplane.Change{Key: "leases/kube-system/apiserver-uobyreyhk4oj", Revision: 2})
	j.note(controlplane.Change{Key: "leases/sexton-system/sexton", Revision: 3})

	if got := j.latest[""]["leases"]; got != 1 {
		t.Errorf("every test waits for revision %d, but only 1 calls for work", got)
	}
}
