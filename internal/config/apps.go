package config

import (
	"slices"
	"strings"

	"sexton.dev/sexton/internal/object"
)

// The marks by which Helm and Flux know their objects.
const (
	HelmReleaseName      = "meta.helm.sh/release-name"
	helmReleaseNamespace = "meta.helm.sh/release-namespace"
	FluxName             = "kustomize.toolkit.fluxcd.io/name"
	fluxNamespace        = "kustomize.toolkit.fluxcd.io/namespace"
)

// keepPrefixes begin the keep marks that each tool honours. Argo CD honours Helm's too.
var keepPrefixes = map[object.Tool][]string{
	object.Helm:   {"helm.sh/"},
	object.Flux:   {"kustomize.toolkit.fluxcd.io/"},
	object.ArgoCD: {"argocd.argoproj.io/", "helm.sh/"},
}

// appOf returns the app that has deployed an object, or nil. annotations are all of the object's.
func appOf(m *object.Meta, annotations map[string]string) *object.App {
	if name := annotations[HelmReleaseName]; name != "" {
		return validApp(object.Helm, annotations[helmReleaseNamespace], name)
	}
	if name, set := m.Labels.Get(FluxName); set {
		namespace, _ := m.Labels.Get(fluxNamespace)
		return validApp(object.Flux, namespace, name)
	}

	name, set := m.Labels.Get(argoInstanceLabel)
	switch {
	case hasOwnTrackingID(m):
		name, _, _ = strings.Cut(m.Annotations[argoTrackingID], ":")
	case !set && AppliedByArgo(m):
		name, _ = m.Labels.Get(argoLabel)
	case !set:
		return nil
	}
	// Only an Application outside Argo CD's own namespace is written NAMESPACE_NAME.
	if namespace, name, qualified := strings.Cut(name, "_"); qualified {
		return validApp(object.ArgoCD, namespace, name)
	}
	return validApp(object.ArgoCD, "", name)
}

func validApp(tool object.Tool, namespace, name string) *object.App {
	if !object.ValidName(name) || namespace != "" && !object.ValidNamespace(namespace) {
		return nil
	}
	return &object.App{Tool: tool, Namespace: namespace, Name: name}
}

// GoesWithApp returns the app whose removal deletes an object. It is nil if there is none, or if the
// app leaves the object in place: a tool honours its own keep marks, and Argo CD deletes no CRD.
func GoesWithApp(m *object.Meta) *object.App {
	if m.App == nil || m.App.Tool == object.ArgoCD && m.Resource.GroupKind() == crdKind {
		return nil
	}
	for _, keep := range keepMarks {
		begins := func(prefix string) bool { return strings.HasPrefix(keep.key, prefix) }
		if slices.ContainsFunc(keepPrefixes[m.App.Tool], begins) && keep.on(m) {
			return nil
		}
	}
	return m.App
}
