package controllers

// What Kubernetes' own collector may do, less update, so that annotating a CRD is enough.
// The chart can narrow this one rule; the rules below it are always needed, but for
// the writes that rbac.readOnly takes out.
// config/rbac/confinement.yaml limits what each write may be.
// +kubebuilder:rbac:groups=*,resources=*,verbs=get;list;watch;patch;delete

// Settings.
// +kubebuilder:rbac:groups="",resources=namespaces,verbs=get;list;watch
// +kubebuilder:rbac:groups=apiextensions.k8s.io,resources=customresourcedefinitions,verbs=get;list;watch

// The operator's state.
// +kubebuilder:rbac:groups="",resources=pods;serviceaccounts,verbs=get;list
// +kubebuilder:rbac:groups=apps,resources=daemonsets;deployments;replicasets;statefulsets,verbs=get;list
// +kubebuilder:rbac:groups=batch,resources=cronjobs;jobs,verbs=get;list
// +kubebuilder:rbac:groups=rbac.authorization.k8s.io,resources=clusterrolebindings;clusterroles;rolebindings;roles,verbs=get;list
// +kubebuilder:rbac:groups=authorization.k8s.io,resources=subjectaccessreviews,verbs=create

// The mark on a namespace that is held.
// +kubebuilder:rbac:groups="",resources=namespaces,verbs=patch

// What holds data loses its references before a release. So do Namespaces, under the rules above.
// Secrets are left to the first rule, so that narrowing it can still keep them from Sexton.
// +kubebuilder:rbac:groups="",resources=persistentvolumeclaims;persistentvolumes,verbs=list;patch
// +kubebuilder:rbac:groups=apiextensions.k8s.io,resources=customresourcedefinitions,verbs=patch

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
