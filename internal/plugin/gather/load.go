package gather

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/store"
)

// loadSettings reads what the user may see of the settings. If the CRDs are hidden,
// each kind that is not built in gets a definition without settings. If the
// namespaces are, each counts as gone until loadNamespace has looked at it.
func (s *Session) loadSettings(ctx context.Context) (store.Hidden, error) {
	hidden, err := s.Reader.Settings.LoadVisible(ctx)
	if err != nil || hidden.Definitions == nil {
		return hidden, err
	}
	var definitions []*config.Definition
	for _, listed := range s.Reader.Settings.Policies().Catalog() {
		if r := listed.Resource; !builtIn(r.Group) {
			definitions = append(definitions, &config.Definition{CatalogEntry: listed, Served: []string{r.Version}})
		}
	}
	s.Reader.Settings.Add(definitions, nil)
	return hidden, nil
}

func builtIn(group string) bool {
	return scheme.Scheme.IsGroupRegistered(group) || group == kube.CRDs.Group || group == apiServices.Group
}

// loadNamespace reads one namespace. One that cannot be read is taken to exist, with no opt-in.
func (s *Session) loadNamespace(ctx context.Context, name string) error {
	namespace := config.Namespace{Name: name}
	found, err := s.Clients.Objects(kube.Namespaces, "").Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err == nil {
		namespace = config.NamespaceOf(found)
	}
	s.Reader.Settings.Add(nil, []config.Namespace{namespace})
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
	fill := func(namespace string) error { return s.Reader.Cache.Fill(ctx, l.Resource, namespace, keep) }
	if !l.Wide {
		return gap{Resource: l.Resource, Err: fill(l.Namespace)}
	}
	err := fill("")
	narrower := apierrors.IsForbidden(err) && l.Resource.Namespaced && l.Namespace != ""
	return gap{Resource: l.Resource, Elsewhere: narrower && fill(l.Namespace) == nil, Err: err}
}
