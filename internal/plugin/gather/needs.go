package gather

import (
	"context"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/explain"
	"sexton.dev/sexton/internal/protect"
)

// demands finds, for each of some objects that needs may name, the owners that do.
func (s *Session) demands(ctx context.Context, objects []*object.Meta) map[types.UID]protect.NeededObject {
	type place struct{ crd, namespace string }
	read, needing := map[place]bool{}, map[object.Key][]*object.Meta{}
	demands := map[types.UID]protect.NeededObject{}
	for _, m := range objects {
		demand := protect.NeededObject{Object: m, Policies: s.policies}
		for _, p := range s.policies.Needing(m.Resource.GroupKind()) {
			if at := (place{p.Name(), m.Namespace}); !read[at] {
				read[at] = true
				s.miss(p.Name(), s.eachWhole(ctx, p, m.Namespace, func(whole *unstructured.Unstructured) {
					owner := p.TrimWhole(whole)
					for _, key := range p.NeededBy(owner) {
						needing[key] = append(needing[key], owner)
					}
				}))
			}
		}
		if demand.Owners = needing[m.Key()]; len(demand.Owners) > 0 {
			demands[m.UID] = demand
		}
	}
	return demands
}

func (s *Session) eachWhole(ctx context.Context, p *config.Policy, namespace string, visit func(*unstructured.Unstructured)) error {
	_, err := kube.SourceOf(s.Clients.Dynamic.Resource(p.Resource.GVR()).Namespace(namespace), metav1.ListOptions{}).Each(ctx, func(obj runtime.Object) error {
		if whole, ok := obj.(*unstructured.Unstructured); ok {
			visit(whole)
		}
		return nil
	})
	return err
}

// specTexts reads the strings in the spec of a sample's owners that could be names.
func (s *Session) specTexts(ctx context.Context, sample *explain.Sample) (texts []explain.SpecText) {
	if !sample.Policy.Resource.Namespaced {
		return nil
	}
	namespaces := map[string]bool{}
	for _, owner := range sample.Owners {
		namespaces[owner.Namespace] = true
	}
	var walk func(owner *object.Meta, path string, fields map[string]any)
	walk = func(owner *object.Meta, path string, fields map[string]any) {
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			if strings.Contains(key, ".") {
				continue // No path can name it.
			}
			if nested, isMap := fields[key].(map[string]any); isMap {
				walk(owner, path+"."+key, nested)
			} else if text, _ := fields[key].(string); object.ValidName(text) {
				texts = append(texts, explain.SpecText{Owner: owner, Path: path + "." + key, Value: text})
			}
		}
	}
	for _, namespace := range slices.Sorted(maps.Keys(namespaces)) {
		s.miss(sample.Policy.Name(), s.eachWhole(ctx, sample.Policy, namespace, func(whole *unstructured.Unstructured) {
			spec, _ := whole.Object["spec"].(map[string]any)
			walk(config.Trim(sample.Policy.Resource, whole), ".spec", spec)
		}))
	}
	return texts
}
