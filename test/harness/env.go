package harness

import (
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"github.com/go-logr/logr"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/controlplane"
)

var scheme = runtime.NewScheme()

func init() {
	builder := runtime.NewSchemeBuilder(clientgoscheme.AddToScheme, apiextensionsv1.AddToScheme, v1alpha1.AddToScheme)
	utilruntime.Must(builder.AddToScheme(scheme))
	log.SetLogger(logr.Discard())
}

// Env is one test's view of a control plane.
type Env struct {
	// Client is an administrator with kubectl's field manager: a person, not an operator.
	*Client
	Plane *controlplane.ControlPlane
	// Sexton must be left running in a scope, where other tests use it too.
	Sexton *Sexton

	mapper meta.RESTMapper
	// scope is the unique part of names, and empty for the control plane's only user.
	scope string
	// enforced is the latest kind whose owners were seen to get the finalizer.
	enforced atomic.Pointer[Kind]
	kinds    kindList
	journal  *journal
	// recordNames has the name of a record for the UID of its owner.
	recordNames sync.Map
	// dir has Sexton's files and kubectl's caches.
	dir string
	// pool has a CRD for each of the next scopes, and pooledCRD is the one that this scope got.
	pool      chan *Object
	pooledCRD *Object
	// lane is nil unless the test may lend its place.
	lane *lane
}

// New starts a control plane and installs Sexton's CRD, account and rights.
// Sexton runs from env.Sexton.Start(). Everything stops when t ends.
func New(t T, options controlplane.Options) *Env {
	t.Helper()
	env := Bare(t, options)
	env.Sexton = newSexton(env, install(env))
	return env
}

// Bare starts a control plane with nothing of Sexton's in it. env.Sexton is nil.
func Bare(t T, options controlplane.Options) *Env {
	t.Helper()
	plane := startPlane(t, options)
	t.Cleanup(plane.Stop)
	return envOn(t, plane)
}

// envOn is a view of a control plane that knows nothing of its past.
func envOn(t T, plane *controlplane.ControlPlane) *Env {
	t.Helper()
	revision, err := plane.Revision(t.Context())
	must(t, err, "reading etcd's revision")
	env := Attach(t, plane.Config)
	env.Plane = plane
	env.journal = newJournal(revision)
	env.dir, err = os.MkdirTemp(plane.Dir, "env-")
	must(t, err, "making a directory")
	return env
}

// Attach is a view of a cluster that somebody else runs. env.Sexton is nil, and
// env.Plane has only Config.
func Attach(t T, config *rest.Config) *Env {
	t.Helper()
	httpClient, err := rest.HTTPClientFor(config)
	must(t, err, "making an HTTP client")
	mapper, err := apiutil.NewDynamicRESTMapper(config, httpClient)
	must(t, err, "making a REST mapper")
	return &Env{
		Client: newClient(t, config, mapper, "kubectl"),
		Plane:  &controlplane.ControlPlane{Config: config},
		mapper: mapper,
	}
}

// As acts as another user, such as one of Kubernetes' controllers, with that user's rights.
func (e *Env) As(user string) *Client {
	e.t.Helper()
	config := rest.CopyConfig(e.Plane.Config)
	config.Impersonate.UserName = user
	return newClient(e.t, config, e.mapper, "kubectl")
}

var scopes atomic.Int64

func scopeName(number int64) string { return fmt.Sprintf("t%04d", number) }

// Scope is a view of the same control plane for t, in which Namespace and Kind
// make names that no other scope has. Nothing is deleted when t ends.
func (e *Env) Scope(t T) *Env {
	t.Helper()
	var scope string
	var pooledCRD *Object
	select {
	case pooledCRD = <-e.pool:
		scope = scopeMark.FindString(pooledCRD.GetName())
	default:
		scope = scopeName(poolSize + scopes.Add(1))
	}
	if e.Sexton != nil {
		explainTimeouts(t, e)
	}
	t.Cleanup(func() {
		if t.Failed() && e.Sexton != nil {
			t.Logf("Sexton's log about %s:\n%s", scope, lastLines(e.Sexton.Log(), scope))
		}
	})
	return &Env{
		Client:    newClient(t, e.Plane.Config, e.mapper, "kubectl"),
		Plane:     e.Plane,
		Sexton:    e.Sexton,
		mapper:    e.mapper,
		scope:     scope,
		journal:   e.journal,
		dir:       e.dir,
		pooledCRD: pooledCRD,
	}
}

// Unique makes a name, as for a cluster-scoped object, that no other scope has.
func (e *Env) Unique(name string) string {
	if e.scope == "" {
		return name
	}
	return name + "-" + e.scope
}

// Namespace makes a namespace in enforce mode, and returns its name.
func (e *Env) Namespace(name string) string {
	e.t.Helper()
	return e.NamespaceIn(v1alpha1.ModeEnforce, name)
}

// PlainNamespace makes a namespace that is not opted in, and returns its name.
func (e *Env) PlainNamespace(name string) string {
	e.t.Helper()
	return e.Create(Namespace(e.Unique(name))).GetName()
}

// NamespaceIn makes a namespace with that mode, and returns its name.
func (e *Env) NamespaceIn(mode v1alpha1.Mode, name string) string {
	e.t.Helper()
	name = e.Create(Namespace(e.Unique(name), Label(v1alpha1.ModeKey, string(mode)))).GetName()
	if kind := e.enforced.Load(); kind != nil && mode == v1alpha1.ModeEnforce && e.Sexton.Running() {
		e.AwaitWebhook(kind, name)
	}
	return name
}
