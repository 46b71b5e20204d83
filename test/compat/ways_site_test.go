package compat

import (
	"cmp"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"sexton.dev/sexton/test/harness"
)

// A setup says where the operator and its owners are. It is a column of the table.
type setup struct {
	id, title string
	// operatorOutside puts the operator into a namespace that is not opted in.
	operatorOutside bool
	// clusterScoped leaves only the owner's credentials in the namespace.
	clusterScoped bool
	// beforeOptIn has the operator add its finalizer before Sexton watches.
	beforeOptIn bool
}

var (
	inside  = setup{id: "inside", title: "Operator inside the namespace"}
	outside = setup{id: "outside", title: "Operator outside", operatorOutside: true}
	cluster = setup{id: "cluster", title: "Cluster-scoped kind", clusterScoped: true}
	older   = setup{id: "older", title: "Resource older than the opt-in", operatorOutside: true, beforeOptIn: true}

	setups = []setup{inside, outside, cluster, older}
)

// A site is one installation of a make-believe cloud operator, which one way then deletes.
// The operator does nothing by itself: the test calls provision and cleanUp.
type site struct {
	*arena
	manifests
	way     *way
	setup   setup
	control bool
	// name is unique. It is also that of the site's first owner, and of the namespace with its credentials.
	name string
	kind *harness.Kind
	// home is the operator's namespace. tenants are those with an owner's credentials.
	home    string
	tenants []string
	app     *harness.Object
	// toGo is what the way is meant to remove.
	toGo []*harness.Object
	// preview is nil for a control.
	preview *answer

	// pod is the operator's latest, and asOperator writes from there.
	pod        *harness.Object
	asOperator client.Client
	// databases has the names of the owners that have one in the cloud.
	databases map[string]bool
	// cleanupErr is why the operator's last try failed.
	cleanupErr error

	// stderr is what the site's tools have complained of. refused is true if the last run of one failed.
	stderr            string
	refused, ranTwice bool
}

func (a *arena) newSite(w *way, setup setup, control bool) *site {
	s := &site{arena: a, way: w, setup: setup, control: control, databases: map[string]bool{}}
	s.name = w.id + "-" + setup.id
	if control {
		s.name += "-control"
	}
	s.tenants = []string{s.name}
	switch {
	case w.spread:
		s.home = s.name + "-home"
	case setup.operatorOutside:
		s.home = operatorsNamespace
	default:
		s.home = s.name
	}
	if w.spread && setup == inside {
		s.tenants = append(s.tenants, s.home)
	}
	s.kind = a.kindFor(s)
	s.manifests = s.render("v1")
	if w.removes != nil {
		s.toGo = w.removes(s.manifests)
	}
	if w.app != nil {
		s.app = w.app(s)
		s.toGo = append(s.toGo, s.app)
	}
	a.sites = append(a.sites, s)
	return s
}

// abandonsOwners is true for the one case in which a leak is allowed: somebody deletes the operator
// while its owners are alive, and belong to no app that is being removed.
func (s *site) abandonsOwners() bool { return s.way.operatorFirst && s.setup.clusterScoped }

// finalizer differs from site to site, so that Sexton learns nothing about one operator from another.
func (s *site) finalizer() string { return "cloud.example.com/" + s.name }

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("%s: %v", s.name, err)
	}
}

// note takes in how the run of a tool ended.
func (s *site) note(result harness.Result) {
	s.stderr += result.Stderr
	s.refused = s.refused || result.Status != 0
}

// manifests are a site's objects as Git has them.
type manifests struct {
	crd, account, deployment                *harness.Object
	namespaces, rights, credentials, owners []*harness.Object
}

func (m manifests) operator() []*harness.Object {
	return slices.Concat([]*harness.Object{m.account}, m.rights, []*harness.Object{m.deployment})
}

// contents is all but the namespaces, in the order in which a bundle installs them.
func (m manifests) contents() []*harness.Object {
	return slices.Concat(m.credentials, m.operator(), m.owners)
}

func (m manifests) all() []*harness.Object { return slices.Concat(m.namespaces, m.contents()) }

// render puts the version into every name but those of the namespaces and the owners.
func (s *site) render(version string) manifests {
	name := s.name + "-" + version
	m := manifests{
		crd:        s.kind.CRD,
		account:    harness.Build(&corev1.ServiceAccount{}, s.home, name),
		deployment: harness.Deployment(s.home, name, harness.Field("spec.template.spec.serviceAccountName", name)),
		namespaces: []*harness.Object{harness.Namespace(s.name)},
	}
	if s.way.spread {
		m.namespaces = slices.Insert(m.namespaces, 0, harness.Namespace(s.home))
	}
	rules := []rbacv1.PolicyRule{harness.Rights("", "secrets", "get")}
	if s.setup.clusterScoped {
		m.rights = grant(m.account, "", s.kind.Rights())
	} else {
		rules = append(rules, s.kind.Rights())
	}
	for _, tenant := range s.tenants {
		reference := map[string]any{"name": name}
		if s.setup.clusterScoped {
			reference["namespace"] = tenant
		}
		m.rights = append(m.rights, grant(m.account, tenant, rules...)...)
		m.credentials = append(m.credentials, harness.Secret(tenant, name))
		m.owners = append(m.owners, s.kind.New(tenant, tenant, harness.Field("spec.credentialsSecretRef", reference)))
	}
	if s.way.mark != nil {
		for _, object := range m.all() {
			s.way.mark(s, object)
		}
	}
	return m
}

// grant builds a role and its binding, in a namespace or else cluster-wide.
func grant(account *harness.Object, namespace string, rules ...rbacv1.PolicyRule) []*harness.Object {
	name := account.GetName()
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: account.GetNamespace(), Name: name}}
	ref := rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: name}
	if namespace != "" {
		return []*harness.Object{
			harness.Build(&rbacv1.Role{Rules: rules}, namespace, name),
			harness.Build(&rbacv1.RoleBinding{RoleRef: ref, Subjects: subjects}, namespace, name),
		}
	}
	ref.Kind = "ClusterRole"
	return []*harness.Object{
		harness.Build(&rbacv1.ClusterRole{Rules: rules}, "", name),
		harness.Build(&rbacv1.ClusterRoleBinding{RoleRef: ref, Subjects: subjects}, "", name),
	}
}

// install creates all but the namespaces, and has the operator make the databases.
func (s *site) install() {
	var inChart []*harness.Object
	if s.way.chart != nil {
		inChart = s.way.chart(s.manifests)
	}
	for _, object := range s.contents() {
		if !slices.Contains(inChart, object) {
			s.Create(object)
		}
	}
	if inChart != nil {
		if result := s.helmApply("install"); result.Status != 0 {
			s.must(errors.New(result.Stderr))
		}
	}
	if s.app != nil {
		s.Create(s.app)
	}
	s.startPod()
	for _, owner := range s.owners {
		s.Eventually(s.name+" has its rights", func() bool { return s.provision(owner) == nil })
	}
}

// startPod stands in for the Deployment controller and the kubelet.
func (s *site) startPod() {
	deployment := s.Find(s.deployment)
	if deployment == nil || s.pod != nil && harness.References(s.pod, deployment) {
		return
	}
	template, _, _ := unstructured.NestedMap(deployment.Object, "spec", "template")
	pod := &harness.Object{Object: template}
	pod.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Pod"))
	pod.SetNamespace(s.home)
	pod.SetName(deployment.GetName() + "-" + rand.String(5))
	harness.OwnedBy(deployment)(pod)
	s.pod = s.SetStatus(s.Create(pod), map[string]any{
		"phase":      corev1.PodRunning,
		"conditions": []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
	})

	config := rest.CopyConfig(s.Plane.Config)
	config.Impersonate = rest.ImpersonationConfig{
		UserName: "system:serviceaccount:" + s.home + ":" + s.account.GetName(),
		Extra: map[string][]string{
			"authentication.kubernetes.io/pod-name": {s.pod.GetName()},
			"authentication.kubernetes.io/pod-uid":  {string(s.pod.GetUID())},
		},
	}
	api, err := client.New(config, client.Options{Scheme: s.API.Scheme(), Mapper: s.API.RESTMapper()})
	s.must(err)
	// Most operators write under this name, which tells Sexton nothing.
	s.asOperator = client.WithFieldOwner(api, "manager")
}

func (s *site) provision(owner *harness.Object) error {
	owner = owner.DeepCopy()
	if err := s.asOperator.Get(s.t.Context(), client.ObjectKeyFromObject(owner), owner); err != nil {
		return err
	}
	controllerutil.AddFinalizer(owner, s.finalizer())
	if err := s.asOperator.Update(s.t.Context(), owner); err != nil {
		return err
	}
	s.databases[owner.GetName()] = true
	harness.Field("status.databaseID", "db-"+owner.GetName())(owner)
	return s.asOperator.Status().Update(s.t.Context(), owner)
}

// cleanUp deletes a terminating owner's database. That takes the operator's pod,
// its account, its rights, and the credentials that the owner names.
func (s *site) cleanUp(owner *harness.Object) error {
	// An impersonated client works without these two.
	for _, part := range []*harness.Object{s.pod, s.account} {
		if current := s.Find(part); current == nil || harness.Terminating(current) {
			return errors.New("the operator has lost " + harness.Describe(part))
		}
	}
	owner = owner.DeepCopy()
	if err := s.asOperator.Get(s.t.Context(), client.ObjectKeyFromObject(owner), owner); err != nil {
		return err
	}
	reference, _, _ := unstructured.NestedStringMap(owner.Object, "spec", "credentialsSecretRef")
	namespace := cmp.Or(reference["namespace"], owner.GetNamespace())
	credentials := client.ObjectKey{Namespace: namespace, Name: reference["name"]}
	if err := s.asOperator.Get(s.t.Context(), credentials, &corev1.Secret{}); err != nil {
		return err
	}
	delete(s.databases, owner.GetName())
	controllerutil.RemoveFinalizer(owner, s.finalizer())
	return s.asOperator.Update(s.t.Context(), owner)
}
