package harness

import (
	"context"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// FollowReplicas stands in for the Deployment controller and the kubelet: once the
// Deployment is scaled to zero, the present pod goes. No new one comes before StartPod.
func (o *Operator) FollowReplicas() {
	ctx, cancel := context.WithCancel(o.t.Context())
	api, deployment, pod := o.env.API, client.ObjectKeyFromObject(o.Deployment), o.Pod.DeepCopy()
	var follower sync.WaitGroup
	follower.Go(func() {
		// It ends with the test, and a failed request is tried again.
		_ = wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(ctx context.Context) (bool, error) {
			var current appsv1.Deployment
			return api.Get(ctx, deployment, &current) == nil && *current.Spec.Replicas == 0 &&
				client.IgnoreNotFound(api.Delete(ctx, pod, client.GracePeriodSeconds(0))) == nil, nil
		})
	})
	o.t.Cleanup(func() {
		cancel()
		follower.Wait()
	})
}
