package harness

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

// CloudFinalizer is the one that a [Cloud]'s operator adds.
const CloudFinalizer = "cloud.example.com/deprovision"

// Cloud is a make-believe cloud with a database for each owner, and an operator
// that really cleans it up, in the background. Like a real one, it can do so only
// while it has its ready pod, its ServiceAccount, its rights and its credentials.
type Cloud struct {
	Operator *Operator
	Kind     *Kind
	// Credentials is the Secret that the clean-up reads, beside the owners.
	Credentials *Object

	// api is the operator's own client.
	api    client.Client
	frozen atomic.Bool
	first  atomic.Pointer[Chore]

	mu          sync.Mutex
	databases   map[types.UID]string
	lastCleanup time.Time
}

// A Chore is a part of an owner's clean-up, done with the operator's client. An error has it tried again.
type Chore func(ctx context.Context, api client.Client, owner *Object) error

// Cloud sets an operator to work on the owners of a kind in one namespace, until the test ends.
// It grants the rights for that there, and creates the Secret "credentials" unless it exists.
func (o *Operator) Cloud(kind *Kind, namespace string) *Cloud {
	o.t.Helper()
	c := &Cloud{Operator: o, Kind: kind, api: o.API, databases: map[types.UID]string{}}
	o.Grant(namespace, kind.Rights(), Rights("", "secrets", "get"))
	c.Credentials = o.env.Find(Secret(namespace, "credentials"))
	if c.Credentials == nil {
		c.Credentials = o.env.Create(Secret(namespace, "credentials"))
	}
	ctx, stop := context.WithCancel(o.t.Context())
	var working sync.WaitGroup
	working.Go(func() {
		for ctx.Err() == nil {
			if !c.frozen.Load() {
				c.reconcile(ctx)
			}
			select {
			case <-ctx.Done():
			case <-time.After(time.Second / 2):
			}
		}
	})
	o.t.Cleanup(func() {
		stop()
		working.Wait()
	})
	return c
}

// Provision creates an owner, to which the operator adds its finalizer and gives a database.
func (c *Cloud) Provision(name string, edits ...Edit) *Object {
	c.Operator.t.Helper()
	owner := c.Operator.env.Create(c.Kind.New(c.Credentials.GetNamespace(), name, edits...))
	c.mu.Lock()
	c.databases[owner.GetUID()] = name
	c.mu.Unlock()
	return c.Operator.AddFinalizer(owner, CloudFinalizer)
}

// Freeze keeps every clean-up from beginning, as an outage of the cloud would, until Thaw.
func (c *Cloud) Freeze() { c.frozen.Store(true) }

// Thaw ends that.
func (c *Cloud) Thaw() { c.frozen.Store(false) }

// First gives each clean-up a chore to do before the database is deleted.
func (c *Cloud) First(chore Chore) { c.first.Store(&chore) }

// Databases names those that exist, in order. Those whose owner has gone have leaked.
func (c *Cloud) Databases() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var names []string
	for _, name := range c.databases {
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}

// LastCleanup is when the operator last took its finalizer off an owner.
func (c *Cloud) LastCleanup() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lastCleanup
}

// reconcile leaves every failure to the next round, as an operator does.
func (c *Cloud) reconcile(ctx context.Context) {
	owners := &unstructured.UnstructuredList{}
	owners.SetGroupVersionKind(c.Kind.GroupVersionKind)
	if c.api.List(ctx, owners, client.InNamespace(c.Credentials.GetNamespace())) != nil {
		return
	}
	for i := range owners.Items {
		owner := &owners.Items[i]
		waits := Terminating(owner) && controllerutil.ContainsFinalizer(owner, CloudFinalizer)
		if waits && (!c.runs(ctx) || c.cleanUp(ctx, owner) != nil) {
			return
		}
	}
}

// runs stands in for the kubelet and for the token, neither of which an impersonated client needs.
func (c *Cloud) runs(ctx context.Context) bool {
	o := c.Operator
	var pods corev1.PodList
	if o.env.API.Get(ctx, client.ObjectKey{Namespace: o.Namespace, Name: o.Name}, &corev1.ServiceAccount{}) != nil {
		return false
	}
	ofAccount := client.MatchingFields{"spec.serviceAccountName": o.Name}
	if o.env.API.List(ctx, &pods, client.InNamespace(o.Namespace), ofAccount) != nil {
		return false
	}
	ready := func(status corev1.ContainerStatus) bool { return status.Ready }
	return slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool {
		return slices.ContainsFunc(pod.Status.ContainerStatuses, ready)
	})
}

func (c *Cloud) cleanUp(ctx context.Context, owner *Object) error {
	if err := c.api.Get(ctx, client.ObjectKeyFromObject(c.Credentials), &corev1.Secret{}); err != nil {
		return err
	}
	if chore := c.first.Load(); chore != nil {
		if err := (*chore)(ctx, c.api, owner); err != nil {
			return err
		}
	}
	c.mu.Lock()
	delete(c.databases, owner.GetUID())
	c.mu.Unlock()

	controllerutil.RemoveFinalizer(owner, CloudFinalizer)
	if err := c.api.Update(ctx, owner); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastCleanup = time.Now()
	return nil
}
