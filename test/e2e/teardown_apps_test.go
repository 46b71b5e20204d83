package e2e

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/test/harness"
)

// helmRelease is a chart of plain objects, installed by the real Helm.
type helmRelease struct {
	t    *testing.T
	env  *harness.Env
	home string
}

// installChartOf creates the objects, and adopts those that exist.
func installChartOf(t *testing.T, env *harness.Env, namespace string, objects ...*harness.Object) helmRelease {
	t.Helper()
	chart := harness.WriteChart(t, t.TempDir(), manifestsOf(objects...)...)
	// Validating would download the schemas of every test's kinds.
	result := env.Helm("install", "shop", chart, "-n", namespace, "--take-ownership", "--disable-openapi-validation")
	if result.Status != 0 {
		t.Fatalf("helm install: %s", result.Stderr)
	}
	return helmRelease{t, env, namespace}
}

// manifestsOf leaves out the status, and all metadata but the names.
func manifestsOf(objects ...*harness.Object) (manifests []*harness.Object) {
	for _, object := range objects {
		manifest := &harness.Object{Object: maps.Clone(object.Object)}
		delete(manifest.Object, "status")
		delete(manifest.Object, "metadata")
		manifest.SetNamespace(object.GetNamespace())
		manifest.SetName(object.GetName())
		manifests = append(manifests, manifest)
	}
	return manifests
}

func (r helmRelease) uninstall() harness.Result {
	return r.env.Helm("uninstall", "shop", "-n", r.home)
}

func (r helmRelease) expectUninstalled() {
	r.t.Helper()
	failure := informedObjection(r.env, func() string {
		if result := r.uninstall(); result.Status != 0 {
			return "helm uninstall: " + result.Stderr
		}
		return ""
	})
	if failure != "" {
		r.t.Fatal(failure)
	}
}

func (r helmRelease) expectRefused() {
	r.t.Helper()
	if result := r.uninstall(); result.Status == 0 {
		r.t.Error("helm uninstall was not refused")
	}
}

func TestTeardownByHelmOfAnOperatorWithItsOwnerLetsTheOperatorFinish(t *testing.T) {
	t.Parallel()
	for name, chart := range map[string]struct {
		hasNamespace bool
		guard        string
	}{
		"by default":                      {},
		"under refuse":                    {guard: "refuse"},
		"with the Namespace":              {hasNamespace: true},
		"with the Namespace under refuse": {hasNamespace: true, guard: "refuse"},
	} {
		t.Run(name, func(t *testing.T) {
			env := harness.Shared(t)
			kind := env.Kind("Memcached", harness.Set("guard-operator", chart.guard))
			c := newCloudTeam(t, env, kind, "team", "")
			c.Freeze()
			db := c.Provision("db", credentialsIn(c.Credentials.GetName()))
			objects, home := append(c.parts(), c.Credentials, db), c.namespace.GetName()
			if chart.hasNamespace {
				objects = append(objects, c.namespace)
				home = env.PlainNamespace("releases")
			}
			release := installChartOf(t, env, home, objects...)
			awaitGuard(t, env, c.operator.Deployment, chart.guard == "refuse")
			env.CatchUp()

			release.expectRefused()
			release.expectRefused()

			expectStanding(t, env, "the operator", c.parts()...)
			env.Await(db, "is terminating", harness.Terminating)
			c.Thaw()
			env.AwaitGone(db, c.Credentials)
			c.expectNoLeak()
			release.expectUninstalled()
			env.AwaitGone(c.parts()...)
			if chart.hasNamespace {
				env.Eventually("the namespace is being deleted", func() bool { return !standing(env, c.namespace) })
			}
		})
	}
}

func TestTeardownOfTwoHelmReleasesAtOnceLetsTheOperatorOfOneFinishTheOwnerOfTheOther(t *testing.T) {
	env := harness.Shared(t)
	c := newCloudTeam(t, env, env.Kind("Memcached"), "team", env.PlainNamespace("ops"))
	c.Freeze()
	db := c.Provision("db", credentialsIn(c.Credentials.GetName()))
	app := installChartOf(t, env, c.namespace.GetName(), db, c.Credentials)
	operator := installChartOf(t, env, c.operator.Namespace, c.parts()...)
	awaitWarning(t, env, c.operator.Deployment)
	env.CatchUp()

	app.expectUninstalled()
	operator.expectRefused()

	expectStanding(t, env, "the operator", c.parts()...)
	c.Thaw()
	env.AwaitGone(db, c.Credentials)
	c.expectNoLeak()
	operator.expectUninstalled()
	env.AwaitGone(c.parts()...)
}

func TestTeardownOfAnOperatorWithItsCRDsDestroysNoLiveOwner(t *testing.T) {
	t.Parallel()
	for _, guard := range []string{"", "refuse"} {
		t.Run(cmp.Or(guard, "by default"), func(t *testing.T) {
			env := harness.Shared(t)
			kind := env.Kind("Memcached", harness.Set("guard-operator", guard))
			backups := env.Kind("Backup", harness.NotOptedIn())
			c := newCloudTeam(t, env, kind, "team", env.PlainNamespace("ops"))
			archive := c.operator.Cloud(backups, c.namespace.GetName())
			db, backup := c.Provision("db"), archive.Provision("nightly")
			crds := []*harness.Object{kind.CRD, backups.CRD}
			release := installChartOf(t, env, c.operator.Namespace, slices.Concat(c.parts(), crds)...)
			awaitGuard(t, env, c.operator.Deployment, guard == "refuse")
			env.CatchUp()

			release.expectRefused()

			expectStanding(t, env, "the CRDs", crds...)
			env.Survive(db, backup)
			refusal := awaitRefusal(t, env, kind.CRD)
			expectFullRefusal(t, refusal, kind, withoutDeadline)
			expectMention(t, "the refusal", refusal, "data")

			t.Log("Once a person has deleted the owners on purpose, the uninstall finishes.")
			env.Delete(backup)
			env.AwaitGone(backup)
			env.Delete(db)
			env.AwaitGone(db)
			c.expectNoLeak()
			release.expectUninstalled()
			env.AwaitGone(slices.Concat(c.parts(), crds)...)
		})
	}
}

func TestTeardownLetsNoCRDOfAKeptOperatorGoBecauseAReadFailed(t *testing.T) {
	env := harness.Private(t)
	var failing atomic.Value
	env.Sexton.Kube = harness.RefusingProxy(t, env.Sexton.Kube, func(r *http.Request) *apierrors.StatusError {
		if failing.Load() == path.Base(r.URL.Path) && !r.URL.Query().Has("watch") {
			return apierrors.NewInternalError(errors.New("etcd is slow"))
		}
		return nil
	})
	env.Sexton.Start()
	kind := env.Kind("Memcached")
	backups := env.Kind("Backup", harness.NotOptedIn())
	charts := env.Kind("Chart", harness.InGroup("charts.example.org"), harness.NotOptedIn())
	c := newCloudTeam(t, env, kind, "team", env.PlainNamespace("ops"))
	c.Provision("db")
	for _, other := range []*harness.Kind{backups, charts} {
		env.Create(other.New(c.namespace.GetName(), "nightly", harness.Finalizer(harness.CloudFinalizer)))
	}
	crds := []*harness.Object{kind.CRD, backups.CRD, charts.CRD}
	release := installChartOf(t, env, c.operator.Namespace, slices.Concat(c.parts(), crds)...)
	awaitGuard(t, env, c.operator.Deployment, false)
	env.CatchUp()
	release.expectRefused()

	expectRefusedWithout := func(resource string) {
		failing.Store(resource)
		for _, crd := range crds {
			err := env.API.Delete(t.Context(), crd, client.DryRunAll)
			if err == nil || !strings.Contains(err.Error(), "denied the request") {
				t.Errorf("while %s cannot be listed, the deletion of %s gets: %v", resource, crd.GetName(), err)
			}
		}
		failing.Store("")
	}
	t.Log("Only Helm's Secrets show that the app is being removed.")
	expectRefusedWithout("secrets")

	t.Log("Only the operator's Deployment shows that it has the app of the other API group.")
	env.Update(kind.CRD, harness.Annotation("meta.helm.sh/release-name", "another"))
	env.Configure(kind, "guard-operator", "refuse")
	env.CatchUp()
	expectRefusedWithout("deployments")
}

func TestTeardownOfAGitOpsAppKeepsTheOperatorOfTheOwnersThatItWillDelete(t *testing.T) {
	env := harness.Private(t)
	engines := env.PlainNamespace("gitops")
	applications := env.Kind("Application", harness.InGroup("argoproj.io"), harness.NotOptedIn())
	kustomizations := env.Kind("Kustomization", harness.InGroup("kustomize.toolkit.fluxcd.io"), harness.NotOptedIn())
	env.Sexton.Start()

	for name, engine := range map[string]struct {
		app   *harness.Object
		track harness.Edit
		// keepKey with keepValue has the engine leave an object in place.
		keepKey, keepValue string
	}{
		"Argo CD": {
			app: applications.New(engines, "shop", harness.Finalizer("resources-finalizer.argocd.argoproj.io")),
			track: func(o *harness.Object) {
				id := "shop:" + o.GroupVersionKind().Group + "/Memcached:" + o.GetNamespace() + "/" + o.GetName()
				harness.Annotation("argocd.argoproj.io/tracking-id", id)(o)
			},
			keepKey:   "argocd.argoproj.io/sync-options",
			keepValue: "Delete=false",
		},
		"Flux": {
			app: kustomizations.New(engines, "shop",
				harness.Finalizer("finalizers.fluxcd.io"), harness.Field("spec.prune", true)),
			track: func(o *harness.Object) {
				harness.Label("kustomize.toolkit.fluxcd.io/name", "shop")(o)
				harness.Label("kustomize.toolkit.fluxcd.io/namespace", engines)(o)
			},
			keepKey:   "kustomize.toolkit.fluxcd.io/prune",
			keepValue: "disabled",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := openShop(env.Scope(t))
			app, cache := s.Create(engine.app), s.finalizedOwner("cache", engine.track)
			awaitWarning(t, s.Env, s.operator.Deployment)

			s.Delete(app)

			for _, part := range []*harness.Object{s.operator.Deployment, s.operator.ServiceAccount} {
				expectFullRefusal(t, awaitRefusal(t, s.Env, part), s.memcached, withoutDeadline)
			}

			t.Log("An owner that the engine will leave in place does not count.")
			s.Update(cache, harness.Annotation(engine.keepKey, engine.keepValue))
			awaitWarning(t, s.Env, s.operator.Deployment)
			s.Update(cache, harness.Annotation(engine.keepKey, ""))

			t.Log("The engine's retry succeeds once the clean-up has run.")
			s.Delete(cache)
			s.CatchUp()
			expectFullRefusal(t, awaitRefusal(t, s.Env, s.operator.Deployment), s.memcached, withDeadline)
			s.operator.RemoveFinalizer(cache, memcachedFinalizer)
			s.AwaitGone(cache)
			s.Delete(s.operator.Deployment)
		})
	}
}
