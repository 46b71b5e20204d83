package config

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"sexton.dev/sexton/internal/object"
)

// This file is data: what Kubernetes and other tools put on objects.

// RBACGroup holds the kinds whose labels only their grantors may change.
const RBACGroup = "rbac.authorization.k8s.io"

// watchedByDefault are the dependents that need no naming in extra-dependents.
var watchedByDefault = []*object.Resource{
	{Group: "apps", Version: "v1", Plural: "deployments", Kind: "Deployment", Namespaced: true},
	{Group: "apps", Version: "v1", Plural: "statefulsets", Kind: "StatefulSet", Namespaced: true},
	{Group: "apps", Version: "v1", Plural: "daemonsets", Kind: "DaemonSet", Namespaced: true},
	{Group: "batch", Version: "v1", Plural: "jobs", Kind: "Job", Namespaced: true},
	{Group: "batch", Version: "v1", Plural: "cronjobs", Kind: "CronJob", Namespaced: true},
	{Version: "v1", Plural: "services", Kind: "Service", Namespaced: true},
	{Version: "v1", Plural: "configmaps", Kind: "ConfigMap", Namespaced: true},
	{Version: "v1", Plural: "secrets", Kind: "Secret", Namespaced: true},
	{Version: "v1", Plural: "serviceaccounts", Kind: "ServiceAccount", Namespaced: true},
	{Group: RBACGroup, Version: "v1", Plural: "roles", Kind: "Role", Namespaced: true},
	{Group: RBACGroup, Version: "v1", Plural: "rolebindings", Kind: "RoleBinding", Namespaced: true},
	{Group: "networking.k8s.io", Version: "v1", Plural: "ingresses", Kind: "Ingress", Namespaced: true},
	{Group: "networking.k8s.io", Version: "v1", Plural: "networkpolicies", Kind: "NetworkPolicy", Namespaced: true},
	{Group: "policy", Version: "v1", Plural: "poddisruptionbudgets", Kind: "PodDisruptionBudget", Namespaced: true},
	{Group: "autoscaling", Version: "v2", Plural: "horizontalpodautoscalers", Kind: "HorizontalPodAutoscaler", Namespaced: true},
}

var (
	secretKind = schema.GroupKind{Kind: "Secret"}
	claimKind  = schema.GroupKind{Kind: "PersistentVolumeClaim"}

	neverCollected = []schema.GroupKind{
		{Kind: "Namespace"},
		{Kind: "PersistentVolume"},
		{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"},
		{Group: "sexton.dev", Kind: "Cleanup"},
	}
)

// The StatefulSet controller, which creates claims on an operator's behalf.
var claimCreators = []string{"system:serviceaccount:kube-system:statefulset-controller", "system:kube-controller-manager"}

const claimManager = "kube-controller-manager"

// kubernetesFinalizers are those of Kubernetes' own controllers and of its CSI sidecars.
var kubernetesFinalizers = []Glob{
	"kubernetes", "orphan", "foregroundDeletion", "customresourcecleanup.apiextensions.k8s.io",
	"kubernetes.io/pvc-protection", "kubernetes.io/pv-protection", "kubernetes.io/vac-protection", "kubernetes.io/pv-controller",
	"batch.kubernetes.io/job-tracking", "scheduling.k8s.io/podgroup-protection",
	"service.kubernetes.io/load-balancer-cleanup", "networking.k8s.io/service-cidr-finalizer",
	"resource.kubernetes.io/delete-protection", "dra.k8s.io/delete-protection",
	"external-attacher/*", "external-provisioner.volume.kubernetes.io/finalizer", "provisioner.storage.kubernetes.io/*",
	"snapshot.storage.kubernetes.io/*", "groupsnapshot.storage.kubernetes.io/*",
}

// kubernetesDomains also hold other projects' finalizers, such as the Gateway API's.
var kubernetesDomains = []string{"kubernetes.io", "k8s.io"}

// Finalizers that guard data or billed infrastructure.
var (
	guardedDomains = []string{
		"ceph.rook.io", "objectbucket.io", "longhorn.io", "zfs.openebs.io",
		"lvm.openebs.io", "topolvm.io", "trident.netapp.io",
		"eks.amazonaws.com", "database.oracle.com", "finalizers.aiven.io", "kaito.sh",
		"k8s.aws", "gke.io", "gke.networking.io", "cnrm.cloud.google.com",
		"serviceoperator.azure.com", "azure.microsoft.com", "finalizers.oci.oracle.com",
		"crossplane.io", "finalizers.tf.contrib.fluxcd.io", "app.terraform.io", "finalizer.stack.pulumi.com",
		"cluster.x-k8s.io", "karpenter.sh", "karpenter.azure.com", "baremetalhost.metal3.io", "machine.sapcloud.io",
		"machine.openshift.io", "hive.openshift.io", "hypershift.openshift.io",
	}
	guardedFinalizers = []string{"mongodbatlas/finalizer"}
)

// A mark is an annotation, or where noted a label, with one of its values.
// One without values counts whatever it holds.
type mark struct {
	key    string
	values []string
	label  bool
}

// parsedAsTrue are the values that strconv.ParseBool takes for true, in lower case.
var parsedAsTrue = []string{"true", "t", "1"}

var keepMarks = []mark{
	{key: "helm.sh/resource-policy", values: []string{"keep"}},
	{key: "argocd.argoproj.io/sync-options", values: []string{"prune=false", "delete=false", "prune=confirm", "delete=confirm"}},
	{key: "kustomize.toolkit.fluxcd.io/prune", values: []string{"disabled"}},
	{key: "kustomize.toolkit.fluxcd.io/prune", values: []string{"disabled"}, label: true},
	{key: "kustomize.toolkit.fluxcd.io/reconcile", values: []string{"disabled"}},
	{key: "kustomize.toolkit.fluxcd.io/reconcile", values: []string{"disabled"}, label: true},
	{key: "kustomize.toolkit.fluxcd.io/ssa", values: []string{"ignore"}},
	{key: "kustomize.toolkit.fluxcd.io/ssa", values: []string{"ignore"}, label: true},
	{key: "mongodb.com/atlas-resource-policy", values: []string{"keep"}},
	{key: "strimzi.io/delete-claim", values: []string{"false"}},
	{key: "services.k8s.aws/deletion-policy", values: []string{"retain"}},
	{key: "kapp.k14s.io/delete-strategy", values: []string{"orphan"}},
	{key: "cnrm.cloud.google.com/deletion-policy", values: []string{"abandon"}},
	{key: "client.lifecycle.config.k8s.io/deletion", values: []string{"detach"}},
	{key: "cli-utils.sigs.k8s.io/on-remove", values: []string{"keep"}},
	{key: "resources.gardener.cloud/keep-object", values: parsedAsTrue},
	{key: "cassandra.datastax.com/delete-pvc", values: []string{"false"}},
	{key: "controllers.aiven.io/deletion-policy", values: []string{"orphan"}},
}

var pauseMarks = []mark{
	{key: "cluster.x-k8s.io/paused"},
	{key: "crossplane.io/paused", values: []string{"true"}},
	{key: "strimzi.io/pause-reconciliation", values: []string{"true"}},
	{key: "cnpg.io/reconciliationLoop", values: []string{"disabled"}},
	{key: "eck.k8s.elastic.co/managed", values: []string{"false"}},
	{key: "eck.k8s.elastic.co/pause-orchestration", values: []string{"true"}},
	{key: "common.k8s.elastic.co/pause", values: []string{"true"}},
	{key: "argocd.argoproj.io/skip-reconcile", values: []string{"true"}},
	{key: "baremetalhost.metal3.io/paused"},
	{key: "mongodb.com/atlas-reconciliation-policy", values: []string{"skip"}},
	{key: "serviceoperator.azure.com/reconcile-policy", values: []string{"skip"}},
	{key: "app.terraform.io/paused", values: []string{"true"}},
	{key: "hive.openshift.io/reconcile-pause", values: parsedAsTrue},
	{key: "fluxcd.controlplane.io/reconcile", values: []string{"disabled"}},
	{key: "redis.opstreelabs.in/skip-reconcile", values: []string{"true"}},
	{key: "rediscluster.opstreelabs.in/skip-reconcile", values: []string{"true"}},
	{key: "redisreplication.opstreelabs.in/skip-reconcile", values: []string{"true"}},
	{key: "redissentinel.opstreelabs.in/skip-reconcile", values: []string{"true"}},
	{key: "rabbitmq.com/pauseReconciliation", values: []string{"true"}, label: true},
	{key: "ceph.rook.io/do-not-reconcile", label: true},
	{key: "do_not_reconcile", values: []string{"true"}, label: true},
}

const (
	movingAnnotation = "clusterctl.cluster.x-k8s.io/delete-for-move"
	argoTrackingID   = "argocd.argoproj.io/tracking-id"
	argoLabel        = "app.kubernetes.io/instance"
	// argoManager is argocd-controller, and in older versions argocd-application-controller.
	argoManager Glob = "argocd*controller"
)

// VeleroRestoreLabel is on whatever Velero restores. It puts back the old field managers, so those do not show it.
const VeleroRestoreLabel = "velero.io/restore-name"

// The ownership annotations of operator-sdk and of the Java Operator SDK.
const (
	SDKResource      = "operator-sdk/primary-resource"
	SDKType          = "operator-sdk/primary-resource-type"
	JavaSDKName      = "io.javaoperatorsdk/primary-name"
	JavaSDKNamespace = "io.javaoperatorsdk/primary-namespace"
	JavaSDKType      = "io.javaoperatorsdk/primary-type"
)

// toolManagers are the field managers of tools that write for people. Both a
// user's objects and an owner's finalizer may come from one, so it never
// stands for an operator.
var toolManagers = []Glob{
	"", "unknown", "before-first-apply", "kubectl*", "oc", "helm", "helm-controller", "kustomize-controller",
	"argocd*", "Terraform", "terraform*", "HashiCorp", "pulumi*", "kapp*", "velero*", "k9s", "Mozilla",
	"kube-controller-manager", "sexton", object.BareManager,
}

// sharedManagers are in lower case. A write that names no field manager gets
// its user agent up to the first slash, and in Go that is the binary's name.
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
