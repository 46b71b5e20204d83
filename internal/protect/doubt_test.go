package protect_test

import (
	"strings"
	"testing"

	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/test/fixture"
)

// unreadOperators stands for any cache that is still filling, as one is whenever a kind has just been opted in.
type unreadOperators struct{ protect.Operators }

func (unreadOperators) HasSynced() bool { return false }

func TestHoldInDoubtStillNamesTheKindsThatAreKnownToBeAwaited(t *testing.T) {
	c, namespace := deleteNamespace(newCluster(nil, memcached("shop/cache")), "shop", "", 0)
	c.Operators = unreadOperators{c.Operators}

	hold := c.Hold(namespace)

	if !hold.InDoubt || !strings.Contains(hold.Message, fixture.Memcached.String()) {
		t.Errorf("in doubt: %t; the message: %s", hold.InDoubt, hold.Message)
	}
}
