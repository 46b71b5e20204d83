package observe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
)

// LoadSettings reads the CRDs, the namespaces and the API's resources once.
func (o *Observer) LoadSettings(ctx context.Context) error {
	hidden, err := o.LoadVisibleSettings(ctx)
	return cmp.Or(err, hidden.Definitions, hidden.Namespaces)
}

// Hidden has the refusals that a user with few rights meets in reading the settings.
type Hidden struct{ Definitions, Namespaces error }

// LoadVisibleSettings is LoadSettings for any user. If the CRDs are hidden,
// each kind that is not built in gets a definition without settings. If the
// namespaces are, each counts as gone until LoadNamespace has looked at it.
func (o *Observer) LoadVisibleSettings(ctx context.Context) (Hidden, error) {
	var hidden Hidden
	var group errgroup.Group
	list := func(what string, refusal *error, load func(context.Context) (string, error)) {
		group.Go(func() error {
			_, err := load(ctx)
			if err != nil {
				err = fmt.Errorf("listing %s: %w", what, err)
			}
			if apierrors.IsForbidden(err) {
				*refusal, err = err, nil
			}
			return err
		})
	}
	group.Go(o.discover)
	list("CRDs", &hidden.Definitions, o.definitionFeed().load)
	list("namespaces", &hidden.Namespaces, o.namespaceFeed().load)
	if err := group.Wait(); err != nil {
		return hidden, err
	}
	if hidden.Definitions != nil {
		for _, listed := range o.settings.discovered {
			if r := listed.Resource; !builtIn(r.Group) {
				o.settings.definitions.put(&policy.Definition{Listed: listed, Served: []string{r.Version}})
			}
		}
	}
	o.republish()
	return hidden, nil
}

func builtIn(group string) bool {
	return scheme.Scheme.IsGroupRegistered(group) || group == cluster.Definitions.Group || group == apiServices.Group
}

func (o *Observer) republish() {
	policies, _ := o.settings.build(o.Policies(), o.options)
	o.publish(policies)
}

// LoadNamespace reads one namespace. One that cannot be read is taken to exist, with no opt-in.
func (o *Observer) LoadNamespace(ctx context.Context, name string) error {
	found, err := o.clients.Objects(cluster.Namespaces, "").Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil
	case err != nil:
		o.settings.namespaces.put(policy.Namespace{Name: name})
	default:
		o.settings.namespaces.put(policy.NamespaceOf(found))
	}
	o.republish()
	return err
}

// Assume treats kinds as opted in until the CRDs are read again, so that the
// caches also find the dependents that name their owner.
func (o *Observer) Assume(kinds ...schema.GroupKind) {
	policies := o.Policies()
	for _, kind := range kinds {
		policies = policies.Assuming(kind, "")
	}
	o.publish(policies)
}

// Listing asks for the objects of a resource in a namespace, or in all if that is empty.
type Listing struct {
	Resource  *object.Resource
	Namespace string
	// Wide asks for all namespaces, and settles for Namespace if the user may not list them all.
	Wide bool
}

// Gap is a listing that failed.
type Gap struct {
	Resource *object.Resource
	// Elsewhere is true if only the other namespaces of a wide listing are missing.
	Elsewhere bool
	Err       error
}

// Load replaces what the caches hold of some resources with the objects that
// keep accepts. Each custom one is taken for a kind of owner.
func (o *Observer) Load(ctx context.Context, keep func(*object.Meta) bool, listings ...Listing) []Gap {
	gaps := make([]Gap, len(listings))
	var group errgroup.Group
	group.SetLimit(8)
	for i, listing := range listings {
		group.Go(func() error {
			gaps[i] = o.load(ctx, keep, listing)
			return nil
		})
	}
	_ = group.Wait() // Each error is in its gap.
	return slices.DeleteFunc(gaps, func(g Gap) bool { return g.Err == nil })
}

func (o *Observer) load(ctx context.Context, keep func(*object.Meta) bool, listing Listing) Gap {
	custom := o.Policies().Kind(listing.Resource.GroupKind())
	t := o.objects.table(listing.Resource.GroupKind(), custom != nil)
	if custom != nil && custom.Gone {
		t.vanish()
		return Gap{}
	}
	list := func(namespace string) error {
		if !listing.Resource.Namespaced {
			namespace = ""
		}
		f := o.objectFeed(want{resource: listing.Resource}, t, namespace)
		trim := f.trim
		f.trim = func(obj runtime.Object) (*object.Meta, bool) {
			m, wanted := trim(obj)
			return m, wanted && keep(m)
		}
		_, err := f.load(ctx)
		return err
	}
	if !listing.Wide {
		return Gap{Resource: listing.Resource, Err: list(listing.Namespace)}
	}
	err := list("")
	narrower := apierrors.IsForbidden(err) && listing.Resource.Namespaced && listing.Namespace != ""
	return Gap{Resource: listing.Resource, Elsewhere: narrower && list(listing.Namespace) == nil, Err: err}
}

// LoadWitnesses reads the witnesses of a namespace, or of all, and returns them.
func (o *Observer) LoadWitnesses(ctx context.Context, namespace string) ([]*object.Meta, error) {
	_, err := o.witnessFeed(namespace).load(ctx)
	witnesses := o.witnesses.values()
	slices.SortFunc(witnesses, func(a, b *object.Meta) int { return strings.Compare(a.Name, b.Name) })
	return witnesses, err
}

// ErrNoRecords says that the Cleanup CRD is not installed.
var ErrNoRecords = errors.New("the Cleanup CRD is not installed")

// LoadRecords reads the headings of all records, and returns the status of those that are open, by their owner's UID.
func (o *Observer) LoadRecords(ctx context.Context) (map[types.UID]v1alpha1.CleanupStatus, error) {
	statuses := map[types.UID]v1alpha1.CleanupStatus{}
	f := o.recordFeed(nil)
	f.trim = func(obj runtime.Object) (*v1alpha1.Cleanup, bool) {
		record, _ := decodeRecord(obj) // What can be read of it will do.
		if open(record) {
			statuses[record.Spec.Owner.UID] = record.Status
		}
		return headingOf(record), true
	}
	if o.Policies().Named(cluster.Records.String()) == nil {
		return statuses, ErrNoRecords
	}
	_, err := f.load(ctx)
	return statuses, err
}
