package harness

import (
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
)

// Kind is a CRD that a test made. It has version v1, a status subresource and
// a schema that allows anything.
type Kind struct {
	schema.GroupVersionKind
	Plural string
	// Name is the CRD's name.
	Name       string
	Namespaced bool
	// CRD is the definition as it was created.
	CRD *Object
}

// New builds an object of the kind. A cluster-scoped kind ignores namespace.
func (k *Kind) New(namespace, name string, edits ...Edit) *Object {
	object := &Object{}
	object.SetGroupVersionKind(k.GroupVersionKind)
	object.SetName(name)
	if k.Namespaced {
		object.SetNamespace(namespace)
	}
	return edited(object, edits)
}

// kindList has the kinds that one Env has made.
type kindList struct {
	mu    sync.Mutex
	kinds []*Kind
}

func (l *kindList) add(kind *Kind) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.kinds = append(l.kinds, kind)
}

func (l *kindList) all() []*Kind {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.kinds)
}

// KindOption shapes a kind in [Env.Kind].
type KindOption func(*kindRequest)

type kindRequest struct {
	crd      apiextensionsv1.CustomResourceDefinition
	managers []*Operator
}

// Set gives the CRD the annotation sexton.dev/KEY. An empty value leaves it out.
func Set(key, value string) KindOption {
	return func(r *kindRequest) { r.crd.Annotations = withEntry(r.crd.Annotations, v1alpha1.Prefix+key, value) }
}

// NotOptedIn leaves out the mode annotation, which is otherwise enforce.
func NotOptedIn() KindOption {
	return Set("mode", "")
}

// ClusterScoped makes the kind so.
func ClusterScoped() KindOption {
	return func(r *kindRequest) { r.crd.Spec.Scope = apiextensionsv1.ClusterScoped }
}

// InGroup replaces the API group cache.example.com. A scope still adds its unique prefix.
func InGroup(group string) KindOption {
	return func(r *kindRequest) { r.crd.Spec.Group = group }
}

// ManagedBy gives the operator every right on the kind, in every namespace.
func ManagedBy(operator *Operator) KindOption {
	return func(r *kindRequest) { r.managers = append(r.managers, operator) }
}

// Declare is ManagedBy, and also names the operator in the setting `operator`.
func Declare(operator *Operator) KindOption {
	return func(r *kindRequest) {
		ManagedBy(operator)(r)
		Set("operator", strings.TrimPrefix(r.crd.Annotations[v1alpha1.OperatorKey]+", "+operator.ID(), ", "))(r)
	}
}

// EditCRD changes anything else, such as versions, schema or conversion.
func EditCRD(edit func(*apiextensionsv1.CustomResourceDefinition)) KindOption {
	return func(r *kindRequest) { edit(&r.crd) }
}

// Kind makes a CRD in enforce mode, and waits until the API server serves it.
// If Sexton is running, it also waits until Sexton does.
func (e *Env) Kind(name string, options ...KindOption) *Kind {
	e.t.Helper()
	request := kindRequest{crd: openCRD(name)}
	for _, option := range options {
		option(&request)
	}
	spec := &request.crd.Spec
	if e.scope != "" {
		spec.Group = e.scope + "." + spec.Group
	}
	pooled := e.pooledCRD != nil && e.pooledCRD.GetName() == spec.Names.Plural+"."+spec.Group
	if pooled && !equality.Semantic.DeepEqual(*spec, pooledDefinition(e.scope).Spec) {
		// The API server takes up a change of schema only after a while, and refuses one of scope.
		spec.Group = "custom." + spec.Group
		pooled = false
	}
	stored := slices.IndexFunc(spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool {
		return v.Storage
	})
	kind := &Kind{
		GroupVersionKind: schema.GroupVersionKind{Group: spec.Group, Version: spec.Versions[stored].Name, Kind: name},
		Plural:           spec.Names.Plural,
		Name:             spec.Names.Plural + "." + spec.Group,
		Namespaced:       spec.Scope == apiextensionsv1.NamespaceScoped,
	}
	for _, operator := range request.managers {
		operator.Grant("", kind.Rights())
	}
	if pooled {
		kind.CRD = e.Update(e.pooledCRD, func(crd *Object) { crd.SetAnnotations(request.crd.Annotations) })
	} else {
		kind.CRD = e.establish(e.Create(Build(&request.crd, "", kind.Name)))
	}
	e.kinds.add(kind)
	e.awaitServed(kind.GroupVersionKind)
	if e.Sexton.Running() {
		e.AwaitKind(kind)
	}
	return kind
}

func openCRD(name string) apiextensionsv1.CustomResourceDefinition {
	plural, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Kind: name})
	return apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{v1alpha1.ModeKey: string(v1alpha1.ModeEnforce)}},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: "cache.example.com",
			Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: name, Plural: plural.Resource},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: "v1", Served: true, Storage: true,
				Subresources: &apiextensionsv1.CustomResourceSubresources{
					Status: &apiextensionsv1.CustomResourceSubresourceStatus{},
				},
				Schema: &apiextensionsv1.CustomResourceValidation{
					OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{
						Type:                   "object",
						XPreserveUnknownFields: new(true),
					},
				},
			}},
		},
	}
}

// establish waits until a CRD is established, and makes that look long ago. Otherwise the API server
// would delay each create of the next seconds by two seconds, for the sake of its other replicas.
func (e *Env) establish(crd *Object) *Object {
	e.t.Helper()
	if e.dir == "" {
		return crd // Somebody else's cluster may have those replicas.
	}
	e.Eventually(crd.GetName()+" is established", func() bool {
		var current apiextensionsv1.CustomResourceDefinition
		must(e.t, e.API.Get(e.t.Context(), client.ObjectKeyFromObject(crd), &current), "reading "+Describe(crd))
		if !apihelpers.IsCRDConditionTrue(&current, apiextensionsv1.Established) {
			return false
		}
		established := apihelpers.FindCRDCondition(&current, apiextensionsv1.Established)
		established.LastTransitionTime = metav1.NewTime(time.Now().Add(-time.Minute))
		return e.API.Status().Update(e.t.Context(), &current) == nil
	})
	return e.Get(crd)
}

// poolSize is how many scopes of a control plane find a CRD waiting.
const poolSize = 32

// pooledDefinition is the CRD that most tests begin with, not opted in.
func pooledDefinition(scope string) *apiextensionsv1.CustomResourceDefinition {
	spec := openCRD("Memcached").Spec
	spec.Group = scope + "." + spec.Group
	return &apiextensionsv1.CustomResourceDefinition{Spec: spec}
}

// fillPool makes a CRD for each of the first scopes, and starts a garbage collector that knows them all.
// The names are the same on every control plane, so admission still knows them on one that was reset.
func (e *Env) fillPool() {
	e.t.Helper()
	var created []*Object
	for i := range int64(poolSize) {
		crd := pooledDefinition(scopeName(i + 1))
		created = append(created, e.Create(Build(crd, "", crd.Spec.Names.Plural+"."+crd.Spec.Group)))
	}
	e.pool = make(chan *Object, poolSize)
	for _, crd := range created {
		e.pool <- e.establish(crd)
	}
	last := pooledDefinition(scopeName(poolSize)).Spec
	e.awaitServed(schema.GroupVersionKind{Group: last.Group, Version: last.Versions[0].Name, Kind: last.Names.Kind})
	must(e.t, e.Plane.RestartControllerManager(), "starting the controller manager")
}

func (e *Env) awaitServed(kind schema.GroupVersionKind) {
	e.t.Helper()
	e.Eventually("the API server serves "+kind.String(), func() bool {
		list := &metav1.PartialObjectMetadataList{}
		list.SetGroupVersionKind(kind)
		return e.API.List(e.t.Context(), list, client.Limit(1)) == nil
	})
}

// Configure sets the annotation sexton.dev/KEY on the CRD, or with an empty
// value removes it. It does not wait: await the effect that the test is about.
func (e *Env) Configure(kind *Kind, key, value string) {
	e.t.Helper()
	e.enforced.CompareAndSwap(kind, nil)
	e.Update(kind.CRD, Annotation(v1alpha1.Prefix+key, value))
}

// AwaitKind waits until Sexton serves a kind that its CRD opts in. A test calls
// it only after it has started Sexton or changed the mode itself.
func (e *Env) AwaitKind(kind *Kind) {
	e.t.Helper()
	settings := e.Get(kind.CRD).GetAnnotations()
	if mode := v1alpha1.Mode(settings[v1alpha1.ModeKey]); mode != v1alpha1.ModeEnforce && mode != v1alpha1.ModeAudit {
		return
	}
	var metrics Metrics
	e.Eventually("Sexton runs the workers of "+kind.Name, func() bool {
		metrics = e.Metrics()
		return metrics.Has("sexton_kind_workers", "kind", kind.Name) &&
			metrics.Has("sexton_kind_info", "kind", kind.Name)
	})
	enforced := metrics.Has("sexton_kind_info", "kind", kind.Name, "mode", string(v1alpha1.ModeEnforce))
	if enforced && settings[v1alpha1.InjectFinalizerKey] == "" {
		e.AwaitWebhook(kind, probeNamespace)
		if kind.Namespaced {
			e.enforced.Store(kind)
		}
	} else if enforced {
		e.awaitWarning(kind)
	}
}

// awaitWarning shows that the webhook serves a kind whose owners get no finalizer: it warns of a mistyped key.
func (e *Env) awaitWarning(kind *Kind) {
	e.t.Helper()
	person := newClient(e.t, e.Plane.Config, e.mapper, "kubectl")
	e.Eventually("the webhook serves "+kind.Name, func() bool {
		probe := kind.New(probeNamespace, "probe", Annotation(v1alpha1.Prefix+"pause", "true"))
		return person.API.Create(e.t.Context(), probe, client.DryRunAll) != nil || len(person.Warnings()) > 0
	})
}

// AwaitWebhook waits until a new owner in the namespace would get Sexton's finalizer:
// also one that has no other, unless some owner of the kind has had an operator's.
func (e *Env) AwaitWebhook(kind *Kind, namespace string) {
	e.t.Helper()
	e.Eventually("the webhook serves "+kind.Name+" in "+namespace, func() bool {
		// A kind's schema or webhook may refuse the bare probe, which then can show nothing.
		probe := kind.New(namespace, "probe", Finalizer("example.com/probe"))
		return e.API.Create(e.t.Context(), probe, client.DryRunAll) != nil || Held(probe)
	})
	e.Eventually("Sexton has listed "+kind.Name, func() bool {
		if e.Sexton == nil {
			return true
		}
		metrics := e.Metrics()
		return metrics.Sum(watchVersion, "resource", kind.Name) > 0 ||
			metrics.Has("sexton_watch_failing", "resource", kind.Name)
	})
}

// AwaitCollector waits until Kubernetes' garbage collector knows the kinds. It
// knows a scope's plain Memcached from the start. Any other kind of a scope takes up to
// 30 seconds, so make them all first. Outside of a scope it restarts the controller manager.
func (e *Env) AwaitCollector(kinds ...*Kind) {
	e.t.Helper()
	if ownsPlane := e.scope == "" && e.Plane.Dir != ""; ownsPlane {
		must(e.t, e.Plane.RestartControllerManager(), "restarting the controller manager")
	}
	canaries := make([]*Object, 0, len(kinds))
	for _, kind := range kinds {
		canaries = append(canaries, e.Create(kind.New(metav1.NamespaceDefault, "canary", ownedByNobody)))
	}
	if e.lane == nil {
		e.AwaitGone(canaries...)
		return
	}
	e.lane.standAside(func() { e.AwaitGone(canaries...) })
}
