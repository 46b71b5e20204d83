package config

import (
	"encoding/json"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"

	"sexton.dev/sexton/internal/object"
)

// pvcCreators are the users as which the StatefulSet controller creates PVCs on an operator's behalf.
var pvcCreators = []string{
	"system:serviceaccount:kube-system:statefulset-controller",
	"system:kube-controller-manager",
}

// pvcManager is the field manager of the StatefulSet controller.
const pvcManager = "kube-controller-manager"

const (
	clusterctlMoveAnnotation = "clusterctl.cluster.x-k8s.io/delete-for-move"
	argoTrackingID           = "argocd.argoproj.io/tracking-id"
	argoInstanceLabel        = "argocd.argoproj.io/instance"
	argoLabel                = "app.kubernetes.io/instance"
	// argoManager is argocd-controller, and in older versions argocd-application-controller.
	argoManager Glob = "argocd*controller"
)

// VeleroRestoreLabel is on whatever Velero restores. Velero puts back the old field managers, so
// those do not show a restore.
const VeleroRestoreLabel = "velero.io/restore-name"

// The ownership annotations of operator-sdk and of the Java Operator SDK.
const (
	SDKResource      = "operator-sdk/primary-resource"
	SDKType          = "operator-sdk/primary-resource-type"
	JavaSDKName      = "io.javaoperatorsdk/primary-name"
	JavaSDKNamespace = "io.javaoperatorsdk/primary-namespace"
	JavaSDKType      = "io.javaoperatorsdk/primary-type"
)

// toolManagers are the field managers of tools that write for people. Both a user's objects
// and an owner's finalizer may come from such a tool, so none of them stands for an operator.
var toolManagers = []Glob{
	"", "unknown", "before-first-apply", "kubectl*", "oc", "helm", "helm-controller", "kustomize-controller",
	"argocd*", "Terraform", "terraform*", "HashiCorp", "pulumi*", "kapp*", "velero*", "k9s", "Mozilla",
	"kube-controller-manager", "sexton", object.ReferenceOnlyManager,
}

// sharedManagers are the field managers that many programs share, in lower case. A write that names no
// field manager gets its user agent up to the first slash, and in Go that is the binary's name.
var sharedManagers = []Glob{
	"manager", "main", "operator", "controller", "controller-manager", "app", "server", "ko-app", "__debug_bin*",
	"kopf", "ansible-operator", "helm-operator", "shell-operator", "metacontroller",
	"go-http-client", "openapi-generator", "swagger-codegen", "python*", "pykube*", "kr8s", "lightkube",
	"fabric8*", "kubernetes java client", "okhttp", "java", "java-http-client", "vert.x-webclient",
	"kube-rs", "node", "node-fetch", "undici", "axios", "kubernetes-client*",
}

var sharedFinalizers = []string{
	"kopf.zalando.org/KopfFinalizerMarker", "KopfFinalizerMarker",
	"helm.sdk.operatorframework.io/uninstall-release", "uninstall-helm-release",
	"finalizer.managedresource.crossplane.io",
}

// policyEngines match anywhere in a name, because charts add their release's name.
var policyEngines = []Glob{"*kyverno*", "*gatekeeper*", "*kubewarden*"}

// The users as which Kubernetes' controllers run. In some clusters they all share ControllerManager.
const (
	NamespaceController = "system:serviceaccount:kube-system:namespace-controller"
	ControllerManager   = user.KubeControllerManager
)

// Collectors are the users as which Kubernetes' garbage collector runs.
var Collectors = []string{"system:serviceaccount:kube-system:generic-garbage-collector", ControllerManager}

// MayBeCollector reports whether a user may be the garbage collector. Some clusters run it as an administrator.
func MayBeCollector(username string, groups []string) bool {
	return slices.Contains(Collectors, username) || slices.Contains(groups, user.SystemPrivilegedGroup)
}

// OperatorManager reports whether a field manager could be an operator's.
func OperatorManager(name string) bool { return !matchAny(toolManagers, name) }

// SharedManager reports whether many programs write under a field manager's
// name, so that the name does not show which of them did.
func SharedManager(name string) bool { return matchAny(sharedManagers, strings.ToLower(name)) }

// SharedFinalizer reports whether a framework gives a finalizer's name to all its operators.
func SharedFinalizer(name string) bool { return slices.Contains(sharedFinalizers, name) }

// PolicyEngine reports whether any of a webhook's names (its own, its
// configuration's, its Service's) is that of Kyverno, Gatekeeper or Kubewarden.
func PolicyEngine(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return matchAny(policyEngines, strings.ToLower(name)) })
}

// CreatesForOperator reports whether a field manager makes objects of a kind on an operator's behalf.
func CreatesForOperator(manager string, kind schema.GroupKind) bool {
	return kind == pvcKind && manager == pvcManager
}

// AppliedByArgo reports whether Argo CD tracks this very object, by annotation or by label.
func AppliedByArgo(m *object.Meta) bool {
	if hasOwnTrackingID(m) {
		return true
	}
	isArgo := func(manager object.Manager) bool { return argoManager.Match(manager.Name) }
	return HasArgoLabel(m) && slices.ContainsFunc(m.Managers, isArgo)
}

const lastAppliedAnnotation = "kubectl.kubernetes.io/last-applied-configuration"

// finalizersInGit reports whether Argo CD compares an object's finalizers with a list in Git. Argo CD takes
// the list as a whole, unless it applies server-side. lastApplied is the manifest of a client-side apply.
func finalizersInGit(m *object.Meta, lastApplied string) bool {
	clientSide := hasOwnTrackingID(m)
	for _, manager := range m.Managers {
		if !argoManager.Match(manager.Name) || manager.Applies {
			continue
		}
		if manager.Content && len(manager.Finalizers) > 0 {
			return true
		}
		clientSide = true
	}
	if !clientSide || !strings.Contains(lastApplied, `"finalizers"`) {
		return false
	}
	var applied metav1.PartialObjectMetadata
	return json.Unmarshal([]byte(lastApplied), &applied) == nil && applied.Finalizers != nil
}

// HasArgoLabel reports whether an object has a label by which Argo CD may track it: its default, or the one that its
// chart configures. The label alone shows little, since Helm charts set the first, and operators copy both.
func HasArgoLabel(m *object.Meta) bool {
	_, hasDefault := m.Labels.Get(argoLabel)
	_, hasOwn := m.Labels.Get(argoInstanceLabel)
	return hasDefault || hasOwn
}

// hasOwnTrackingID ignores another object's ID, because operators copy annotations to their children.
func hasOwnTrackingID(m *object.Meta) bool {
	_, tracked, _ := strings.Cut(m.Annotations[argoTrackingID], ":")
	kind, path, _ := strings.Cut(tracked, ":")
	namespace, name, _ := strings.Cut(path, "/")
	sameNamespace := namespace == m.Namespace || !m.Resource.Namespaced
	return kind == m.Resource.Group+"/"+m.Resource.Kind && name == m.Name && sameNamespace
}
