package controllers

// docs/reference/security.md has the reason for each of these rights,
// and config/rbac/confinement.yaml limits each write.

// The built-in dependents, and what a stalled namespace or a deleted CRD makes Sexton delete.
// They have a role of their own, because the chart's values can narrow it.
// +kubebuilder:rbac:roleName=sexton-dependents,groups="",resources=configmaps;endpoints;limitranges;persistentvolumeclaims;pods;podtemplates;replicationcontrollers;resourcequotas;secrets;serviceaccounts;services,verbs=get;list;watch;patch;delete
// +kubebuilder:rbac:roleName=sexton-dependents,groups=apps,resources=daemonsets;deployments;replicasets;statefulsets,verbs=get;list;watch;patch;delete
// +kubebuilder:rbac:roleName=sexton-dependents,groups=autoscaling,resources=horizontalpodautoscalers,verbs=get;list;watch;patch;delete
// +kubebuilder:rbac:roleName=sexton-dependents,groups=batch,resources=cronjobs;jobs,verbs=get;list;watch;patch;delete
// +kubebuilder:rbac:roleName=sexton-dependents,groups=networking.k8s.io,resources=ingresses;networkpolicies,verbs=get;list;watch;patch;delete
// +kubebuilder:rbac:roleName=sexton-dependents,groups=policy,resources=poddisruptionbudgets,verbs=get;list;watch;patch;delete
// +kubebuilder:rbac:roleName=sexton-dependents,groups=rbac.authorization.k8s.io,resources=rolebindings;roles,verbs=get;list;watch;patch;delete

// The role that Sexton fills with custom resources, so that annotating a CRD is enough.
// +kubebuilder:rbac:groups=rbac.authorization.k8s.io,resources=clusterroles,resourceNames=sexton-granted,verbs=watch;patch;escalate

// Settings.
// +kubebuilder:rbac:groups="",resources=namespaces,verbs=get;list;watch
// +kubebuilder:rbac:groups=apiextensions.k8s.io,resources=customresourcedefinitions,verbs=get;list;watch

// The operator's state.
// +kubebuilder:rbac:groups="",resources=pods;serviceaccounts,verbs=get;list
// +kubebuilder:rbac:groups=apps,resources=daemonsets;deployments;replicasets;statefulsets,verbs=get;list
// +kubebuilder:rbac:groups=batch,resources=cronjobs;jobs,verbs=get;list
// +kubebuilder:rbac:groups=rbac.authorization.k8s.io,resources=clusterrolebindings;clusterroles;rolebindings;roles,verbs=get;list
// +kubebuilder:rbac:groups=authorization.k8s.io,resources=subjectaccessreviews,verbs=create

// Whether an app is being removed. Helm keeps that in Secrets.
// +kubebuilder:rbac:groups=argoproj.io,resources=applications,verbs=list
// +kubebuilder:rbac:groups=kustomize.toolkit.fluxcd.io,resources=kustomizations,verbs=get;list

// The mark on a namespace that is held.
// +kubebuilder:rbac:groups="",resources=namespaces,verbs=patch

// What holds data loses its references before a release. Under OwnerReferencesPermissionEnforcement that takes
// the right to delete, which the admission policy lets Sexton use only on claims.
// +kubebuilder:rbac:groups="",resources=persistentvolumeclaims,verbs=get;list;patch;delete
// +kubebuilder:rbac:groups="",resources=persistentvolumes,verbs=list;patch;delete
// +kubebuilder:rbac:groups="",resources=namespaces,verbs=patch;delete
// +kubebuilder:rbac:groups=apiextensions.k8s.io,resources=customresourcedefinitions,verbs=patch;delete

// Sexton's own webhook, and the bypass of dead ones.
// +kubebuilder:rbac:groups=admissionregistration.k8s.io,resources=mutatingwebhookconfigurations;validatingwebhookconfigurations,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=admissionregistration.k8s.io,resources=mutatingwebhookconfigurations;validatingwebhookconfigurations,resourceNames=sexton,verbs=patch;delete
// +kubebuilder:rbac:groups="",resources=services,verbs=get;list
// +kubebuilder:rbac:groups=discovery.k8s.io,resources=endpointslices,verbs=get;list

// Records, witnesses, Events and authenticated metrics.
// +kubebuilder:rbac:groups=sexton.dev,resources=cleanups,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups=coordination.k8s.io,resources=leases,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create
// +kubebuilder:rbac:groups=authentication.k8s.io,resources=tokenreviews,verbs=create

// In its own namespace: the certificate authority, leader election and uninstalling.
// +kubebuilder:rbac:namespace=sexton-system,groups="",resources=secrets,verbs=get;list;watch;create;update;patch;delete
// +kubebuilder:rbac:namespace=sexton-system,groups=cert-manager.io,resources=certificates,verbs=get
// +kubebuilder:rbac:namespace=sexton-system,groups="",resources=events,verbs=create;patch
// +kubebuilder:rbac:namespace=sexton-system,groups=coordination.k8s.io,resources=leases,verbs=create;update;delete
// +kubebuilder:rbac:namespace=sexton-system,groups=apps,resources=deployments,verbs=patch
