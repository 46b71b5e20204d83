package gather

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"

	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
	"sexton.dev/sexton/internal/settings"
)

// loadSettings reads what the user may see of the settings. If the CRDs are hidden,
// each kind that is not built in gets a definition without settings. If the
// namespaces are, each counts as gone until loadNamespace has looked at it.
func (s *Session) loadSettings(ctx context.Context) (settings.Hidden, error) {
	hidden, err := s.Observer.Settings.LoadVisible(ctx)
	if err != nil || hidden.Definitions == nil {
		return hidden, err
	}
	var definitions []*policy.Definition
	for _, listed := range s.Observer.Settings.Policies().Catalog() {
		if r := listed.Resource; !builtIn(r.Group) {
			definitions = append(definitions, &policy.Definition{Listed: listed, Served: []string{r.Version}})
		}
	}
	s.Observer.Settings.Add(definitions, nil)
	return hidden, nil
}

func builtIn(group string) bool {
	return scheme.Scheme.IsGroupRegistered(group) || group == cluster.Definitions.Group || group == apiServices.Group
}

// loadNamespace reads one namespace. One that cannot be read is taken to exist, with no opt-in.
func (s *Session) loadNamespace(ctx context.Context, name string) error {
	namespace := policy.Namespace{Name: name}
	found, err := s.Clients.Objects(cluster.Namespaces, "").Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err == nil {
		namespace = policy.NamespaceOf(found)
	}
	s.Observer.Settings.Add(nil, []policy.Namespace{namespace})
	return err
}

// A listing asks for the objects of a resource in a namespace, or in all if that is empty.
type listing struct {
	Resource  *object.Resource
	Namespace string
	// Wide asks for all namespaces, and settles for Namespace if the user may not list them all.
	Wide bool
}

// A gap is a listing that failed.
type gap struct {
	Resource *object.Resource
	// Elsewhere is true if only the other namespaces of a wide listing are missing.
	Elsewhere bool
	Err       error
}

// load replaces what the cache holds of some resources with the objects that keep accepts.
func (s *Session) load(ctx context.Context, keep func(*object.Meta) bool, listings ...listing) []gap {
	gaps := make([]gap, len(listings))
	var group errgroup.Group
	group.SetLimit(8)
	for i, l := range listings {
		group.Go(func() error {
			gaps[i] = s.loadOne(ctx, keep, l)
			return nil
		})
	}
	_ = group.Wait() // Each error is in its gap.
	return slices.DeleteFunc(gaps, func(g gap) bool { return g.Err == nil })
}

func (s *Session) loadOne(ctx context.Context, keep func(*object.Meta) bool, l listing) gap {
	fill := func(namespace string) error { return s.Observer.Cache.Fill(ctx, l.Resource, namespace, keep) }
	if !l.Wide {
		return gap{Resource: l.Resource, Err: fill(l.Namespace)}
	}
	err := fill("")
	narrower := apierrors.IsForbidden(err) && l.Resource.Namespaced && l.Namespace != ""
	return gap{Resource: l.Resource, Elsewhere: narrower && fill(l.Namespace) == nil, Err: err}
}
