package suggest

import (
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/cli"
)

// readSamples reads, for each of some kinds, its objects in every namespace, their neighbours, and who may update
// them. Of several kinds, one that cannot be listed is left out.
func readSamples(ctx context.Context, s *cli.Session, kinds []*config.Policy) ([]*sample, error) {
	unlisted := map[*object.Resource]error{}
	for _, failure := range loadOwners(ctx, s, kinds) {
		if !failure.OnlyElsewhere {
			unlisted[failure.Resource] = failure.Err
		}
	}

	var samples []*sample
	for _, p := range kinds {
		if err := unlisted[p.Resource]; err == nil {
			samples = append(samples, readSample(ctx, s, p))
		} else if len(kinds) == 1 {
			return nil, fmt.Errorf("listing %s: %w", p.Resource, err)
		}
	}
	readNeighbours(ctx, s, samples, kinds)
	for _, sample := range samples {
		sample.specStrings = readSpecStrings(ctx, s, sample)
		sample.ClusterState = s.State()
	}
	return samples, ctx.Err()
}

// FindOperators finds the operator of each of some kinds.
func FindOperators(ctx context.Context, s *cli.Session, kinds []*config.Policy) map[*config.Policy]Operator {
	loadOwners(ctx, s, kinds)
	operators := map[*config.Policy]Operator{}
	for _, p := range kinds {
		operators[p] = readSample(ctx, s, p).operator()
	}
	return operators
}

func loadOwners(ctx context.Context, s *cli.Session, kinds []*config.Policy) []cli.ListFailure {
	var listings []cli.Listing
	for _, p := range kinds {
		listings = append(listings, s.Everywhere(p.Resource))
	}
	return s.Load(ctx, cli.AnyObject, listings...)
}

func readSample(ctx context.Context, s *cli.Session, p *config.Policy) *sample {
	found := &sample{policy: p, owners: s.Cached(func(m *object.Meta) bool { return cli.Is(m, p.Resource) })}
	// With no owner at all, an account that may update the kind everywhere can still be found.
	anywhere := &object.Meta{Resource: p.Resource}
	asked := map[string]bool{}
	for _, owner := range append(slices.Clone(found.owners), anywhere) {
		if asked[owner.Namespace] {
			continue
		}
		asked[owner.Namespace] = true
		s.LoadNamespace(ctx, owner.Namespace)
		updaters, err := s.Updaters(ctx, owner)
		s.NoteUnread("the cluster's roles", err)
		found.updaters = append(found.updaters, updaters...)
	}
	return found
}

// readNeighbours lists each resource once, however many samples there are. The loaded kinds are cached already.
func readNeighbours(ctx context.Context, s *cli.Session, samples []*sample, loaded []*config.Policy) {
	var listings []cli.Listing
	for _, r := range s.Policies.Sweepable() {
		wanted := slices.ContainsFunc(samples, func(sample *sample) bool { return sample.mayOwn(r) })
		if wanted && !slices.Contains(loaded, s.Policies.Kind(r.GroupKind())) {
			listings = append(listings, s.Everywhere(r))
		}
	}
	s.Load(ctx, besideOwners(samples...), listings...)
	for _, sample := range samples {
		beside := besideOwners(sample)
		sample.neighbours = s.Cached(func(m *object.Meta) bool { return beside(m) && sample.mayOwn(m.Resource) })
	}
}

// besideOwners accepts the objects that lie where the samples' owners can have dependents.
func besideOwners(samples ...*sample) func(*object.Meta) bool {
	namespaces := sets.New(metav1.NamespaceNone)
	for _, sample := range samples {
		if !sample.policy.Resource.Namespaced {
			return cli.AnyObject
		}
		for _, owner := range sample.owners {
			namespaces.Insert(owner.Namespace)
		}
	}
	return func(m *object.Meta) bool { return namespaces.Has(m.Namespace) }
}

// readSpecStrings reads the strings in the spec of a sample's owners that could be names, and that Sexton
// does not take for names by itself.
func readSpecStrings(ctx context.Context, s *cli.Session, sample *sample) (found []specString) {
	resource := sample.policy.Resource
	if !resource.Namespaced {
		return nil
	}
	namespaces := sets.New[string]()
	for _, owner := range sample.owners {
		namespaces.Insert(owner.Namespace)
	}
	for _, namespace := range sets.List(namespaces) {
		err := s.EachWhole(ctx, resource, namespace, func(whole *unstructured.Unstructured) error {
			spec, _ := whole.Object["spec"].(map[string]any)
			known := s.Policies.NamedBy(sample.policy.TrimWhole(whole))
			for _, field := range possibleNames(namespace, ".spec", spec) {
				if !slices.ContainsFunc(known, func(key object.Key) bool { return key.Name == field.value }) {
					found = append(found, field)
				}
			}
			return nil
		})
		s.NoteUnread(sample.policy.Name(), err)
	}
	return found
}

func possibleNames(namespace, parent string, content map[string]any) (found []specString) {
	for key, value := range content {
		if strings.Contains(key, ".") {
			continue // No path can name this field.
		}
		if nested, isMap := value.(map[string]any); isMap {
			found = append(found, possibleNames(namespace, parent+"."+key, nested)...)
		} else if text, _ := value.(string); object.ValidName(text) {
			found = append(found, specString{namespace: namespace, path: parent + "." + key, value: text})
		}
	}
	return found
}
