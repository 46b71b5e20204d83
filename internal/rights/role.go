package rights

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
)

// Role is the ClusterRole that Sexton fills. Any replica adds what it needs, and the leader takes out what is
// no longer called for. So a right that was needed for a moment takes no bookkeeping, and outlasts no crash.
type Role struct {
	roles    rbacclient.ClusterRoleInterface
	policies func() *config.Set
	clock    clock.Clock

	// seen is the role as it was last read or written. The Set is nil if the role does not exist.
	seen atomic.Pointer[Set]
	// writing is held during a write. The rights that are asked for meanwhile gather in asked, and share the next one.
	writing sync.Mutex
	mu      sync.Mutex
	asked   Set
}

// NewRole makes a Role. It does not contact the cluster.
func NewRole(clients *kube.Clients, policies func() *config.Set, clock clock.Clock) *Role {
	return &Role{roles: clients.Kube.RbacV1().ClusterRoles(), policies: policies, clock: clock, asked: Set{}}
}

// Read returns what the role grants, or nil if it does not exist.
func (r *Role) Read(ctx context.Context) (Set, error) {
	r.writing.Lock()
	defer r.writing.Unlock()
	_, granted, err := r.read(ctx)
	return granted, err
}

func (r *Role) read(ctx context.Context) (*rbacv1.ClusterRole, Set, error) {
	var granted Set
	role, err := r.roles.Get(ctx, RoleName, metav1.GetOptions{})
	if err == nil {
		granted = SetOf(role.Rules)
	} else if !apierrors.IsNotFound(err) {
		return nil, nil, fmt.Errorf("reading ClusterRole %s: %w", RoleName, err)
	}
	r.seen.Store(&granted)
	return role, granted, nil
}

// CanGrant reports whether Sexton can grant itself a resource. In doubt it is true.
func (r *Role) CanGrant(ctx context.Context, resource *object.Resource) bool {
	if r == nil || !Grantable(r.policies(), resource) {
		return false
	}
	granted, err := r.lastSeen(ctx)
	return granted != nil || err != nil
}

// Withholds reports whether Sexton can grant itself a resource, and has not. In doubt it is false.
func (r *Role) Withholds(ctx context.Context, resource *object.Resource) bool {
	if !r.CanGrant(ctx, resource) {
		return false
	}
	granted, err := r.lastSeen(ctx)
	return err == nil && granted[resource.GVR().GroupResource()] == None
}

func (r *Role) lastSeen(ctx context.Context) (Set, error) {
	if seen := r.seen.Load(); seen != nil {
		return *seen, nil
	}
	return r.Read(ctx)
}

// Grant adds rights to the role, if that exists. If it shares a write with other callers, only one gets the error.
func (r *Role) Grant(ctx context.Context, rights Set) error {
	r.mu.Lock()
	maps.Copy(r.asked, rights.Beyond(r.asked))
	r.mu.Unlock()

	r.writing.Lock()
	defer r.writing.Unlock()
	r.mu.Lock()
	asked := r.asked
	r.asked = Set{}
	r.mu.Unlock()
	if len(asked) == 0 {
		return nil
	}
	return r.change(ctx, func(granted Set) { maps.Copy(granted, asked.Beyond(granted)) })
}

// Borrow grants access to some resources. The leader takes it back in a few seconds, with any marks of Sexton's there.
func (r *Role) Borrow(ctx context.Context, access Access, resources ...*object.Resource) error {
	borrowed := Set{}
	borrowed.Add(r.policies(), access, resources...)
	return r.Grant(ctx, borrowed)
}

// Lower leaves no more than some access to a resource.
func (r *Role) Lower(ctx context.Context, resource schema.GroupResource, access Access) error {
	r.writing.Lock()
	defer r.writing.Unlock()
	return r.change(ctx, func(granted Set) { granted[resource] = min(granted[resource], access) })
}

// Empty takes every right back.
func (r *Role) Empty(ctx context.Context) error {
	r.writing.Lock()
	defer r.writing.Unlock()
	return r.change(ctx, func(granted Set) { clear(granted) })
}

// change needs the writing lock.
func (r *Role) change(ctx context.Context, edit func(Set)) error {
	// Every replica meets a new kind at the same moment.
	conflicts := wait.Backoff{Steps: 10, Duration: 10 * time.Millisecond, Jitter: 1}
	return retry.RetryOnConflict(conflicts, func() error {
		role, granted, err := r.read(ctx)
		if granted == nil {
			return err
		}
		next := maps.Clone(granted)
		edit(next)
		rules := next.Rules()
		if equality.Semantic.DeepEqual(rules, role.Rules) {
			return nil
		}
		patch, err := json.Marshal(rbacv1.ClusterRole{
			ObjectMeta: metav1.ObjectMeta{ResourceVersion: role.ResourceVersion},
			Rules:      rules,
		})
		if err != nil {
			return err
		}
		options := metav1.PatchOptions{FieldManager: v1alpha1.FieldManager}
		if _, err := r.roles.Patch(ctx, RoleName, types.MergePatchType, patch, options); err != nil {
			return fmt.Errorf("writing ClusterRole %s: %w", RoleName, err)
		}
		r.seen.Store(&next)
		return nil
	})
}

// With makes a call that needs some access to a resource. If Sexton lacks that and may grant it, With does so, and
// calls again until the API server honours the grant. A nil Role only calls, as a person's command must.
func (r *Role) With(ctx context.Context, access Access, resource *object.Resource, call func() error) error {
	err := call()
	if r == nil || !kube.IsMissingRight(err) || !Grantable(r.policies(), resource) {
		return err
	}
	// The pauses add up to ten seconds. An API server usually needs some milliseconds.
	for pause := 10 * time.Millisecond; kube.IsMissingRight(err) && pause < 6*time.Second; pause *= 2 {
		if err := r.Borrow(ctx, access, resource); err != nil {
			return err
		}
		if !r.CanGrant(ctx, resource) {
			return err // There is no role to fill.
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-r.clock.After(pause):
		}
		err = call()
	}
	return err
}
