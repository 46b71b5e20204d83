package store

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
)

func (s *Settings) definitionReflector() *reflector[*config.Definition] {
	return &reflector[*config.Definition]{
		source: kube.SourceOf(s.clients.Definitions, metav1.ListOptions{}),
		sink:   s.definitions,
		trim: func(obj runtime.Object) (*config.Definition, bool) {
			crd, _ := obj.(*apiextensionsv1.CustomResourceDefinition)
			return DefinitionOf(crd), apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established)
		},
	}
}

// DefinitionOf keeps of a CRD what policies need.
func DefinitionOf(crd *apiextensionsv1.CustomResourceDefinition) *config.Definition {
	names := crd.Spec.Names
	resource := &object.Resource{
		Group:      crd.Spec.Group,
		Plural:     names.Plural,
		Kind:       names.Kind,
		Namespaced: crd.Spec.Scope == apiextensionsv1.NamespaceScoped,
	}
	aliases := append([]string{names.Singular}, names.ShortNames...)
	definition := &config.Definition{
		CatalogEntry: config.CatalogEntry{Resource: resource, Aliases: aliases},
		UID:          crd.UID,
		Created:      crd.CreationTimestamp.Time,
		Annotations:  OwnAnnotations(crd),
		App:          config.GoesWithApp(config.Trim(kube.CRDs, crd)),
	}
	for _, key := range append(config.Keys(), v1alpha1.PausedKey) {
		if _, set := crd.Labels[key]; set {
			definition.SettingLabels = append(definition.SettingLabels, key)
		}
	}
	for _, version := range crd.Spec.Versions {
		if version.Served {
			definition.Served = append(definition.Served, version.Name)
		}
		if version.Storage {
			resource.Version = version.Name
			definition.HasStatus = version.Subresources != nil && version.Subresources.Status != nil
		}
	}
	if len(definition.Served) > 0 && !slices.Contains(definition.Served, resource.Version) {
		resource.Version = definition.Served[0]
	}
	definition.Texts = textFieldsOf(crd, resource.Version)
	if crd.DeletionTimestamp != nil {
		definition.Deleted = crd.DeletionTimestamp.Time
	}
	return definition
}

// OwnAnnotations are those of a CRD's that hold settings.
func OwnAnnotations(crd metav1.Object) map[string]string {
	var annotations map[string]string
	for key, value := range crd.GetAnnotations() {
		if strings.HasPrefix(strings.ToLower(key), v1alpha1.Prefix) && key != v1alpha1.AllowDeleteKey {
			if annotations == nil {
				annotations = map[string]string{}
			}
			annotations[key] = value
		}
	}
	return annotations
}

// definitionIn is the CRD, now gone, under which a record was written.
func definitionIn(record *v1alpha1.Cleanup) config.Definition {
	owner := record.Spec.Owner
	kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind)
	plural, _, _ := strings.Cut(record.Spec.CRD, ".")
	resource := &object.Resource{
		Group:      kind.Group,
		Version:    kind.Version,
		Plural:     plural,
		Kind:       kind.Kind,
		Namespaced: owner.Namespace != "",
	}
	return config.Definition{
		CatalogEntry: config.CatalogEntry{Resource: resource},
		Served:       []string{kind.Version},
		Annotations:  record.Spec.Settings,
	}
}

func (s *Settings) namespaceReflector() *reflector[config.Namespace] {
	return &reflector[config.Namespace]{
		source: kube.SourceOf(s.clients.Objects(kube.Namespaces, ""), metav1.ListOptions{}),
		sink:   s.namespaces,
		trim: func(obj runtime.Object) (config.Namespace, bool) {
			return config.NamespaceOf(kube.MetadataOf(obj)), true
		},
	}
}

// discover adds the cluster's deletable resources to the catalog. An API group
// that does not answer is left as it was last seen.
func (s *Settings) discover() error {
	lists, err := discovery.ServerPreferredResources(s.clients.Kube.Discovery())
	if err != nil && (len(lists) == 0 || !discovery.IsGroupDiscoveryFailedError(err)) {
		return fmt.Errorf("discovering the cluster's resources: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	deletable := discovery.SupportsAllVerbs{Verbs: []string{"list", "watch", "delete"}}
	for _, list := range discovery.FilteredBy(deletable, lists) {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			continue
		}
		for _, r := range list.APIResources {
			s.addDiscovered(version, r)
		}
	}
	return nil
}

// addDiscovered needs the lock.
func (s *Settings) addDiscovered(version schema.GroupVersion, r metav1.APIResource) {
	resource := &object.Resource{
		Group:      version.Group,
		Version:    version.Version,
		Plural:     r.Name,
		Kind:       r.Kind,
		Namespaced: r.Namespaced,
	}
	entry := config.CatalogEntry{Resource: resource, Aliases: append([]string{r.SingularName}, r.ShortNames...)}
	i := slices.IndexFunc(s.discovered, func(known config.CatalogEntry) bool {
		return known.Resource.GroupKind() == resource.GroupKind()
	})
	switch {
	case i < 0:
		s.discovered = append(s.discovered, entry)
	case *s.discovered[i].Resource != *resource:
		s.discovered[i] = entry
	default:
		return
	}
	s.kindsChanged = true
}

// textFieldsOf finds where one version of a CRD allows a string.
func textFieldsOf(crd *apiextensionsv1.CustomResourceDefinition, version string) (fields config.TextFields) {
	var walk func(path string, schema *apiextensionsv1.JSONSchemaProps)
	walk = func(path string, schema *apiextensionsv1.JSONSchemaProps) {
		if schema.Type == "string" || schema.Type == "" {
			fields.Add(path)
		}
		keepsUnknown := schema.XPreserveUnknownFields != nil && *schema.XPreserveUnknownFields
		if schema.AdditionalProperties != nil || schema.XEmbeddedResource || keepsUnknown {
			fields.AddBelow(path)
		}
		for name, property := range schema.Properties {
			walk(path+"."+name, &property)
		}
		if schema.Items != nil && schema.Items.Schema != nil {
			walk(path+config.EachItem, schema.Items.Schema)
		}
	}
	for _, v := range crd.Spec.Versions {
		if v.Name == version && v.Schema != nil && v.Schema.OpenAPIV3Schema != nil && !crd.Spec.PreserveUnknownFields {
			fields.AddBelow(".metadata")
			walk("", v.Schema.OpenAPIV3Schema)
		}
	}
	return fields
}
