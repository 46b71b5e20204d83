package uninstall

import (
	"context"
	"fmt"

	"k8s.io/client-go/util/retry"

	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/plan"
)

// pokeNamespaces takes the marks off those that were held, so that Kubernetes tries again at once.
// A failure is only told: the hold went with the webhook, and the mark goes with its namespace.
func (u *uninstaller) pokeNamespaces(ctx context.Context) error {
	for _, name := range u.observer.Settings.Policies().Teardowns() {
		err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
			namespace, err := u.observer.Reader.Get(ctx, cluster.Namespaces, "", name)
			if namespace == nil {
				return err
			}
			for _, result := range u.actor.Apply(ctx, plan.Unmark(namespace)) {
				if result.Failed() {
					return result.Err
				}
			}
			return nil
		})
		if err != nil {
			u.say(fmt.Sprintf("Namespace %s is no longer held, but may take a minute to go: %v", name, err))
		}
	}
	return nil
}
