package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/client-go/rest"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/controlplane"
	"sexton.dev/sexton/test/harness"
)

var waysToOptOut = map[string]func(memcachedShop){
	"the CRD loses its annotation": func(s memcachedShop) { s.Configure(s.memcached, "mode", "") },
	"the namespace loses its label": func(s memcachedShop) {
		s.Update(harness.Namespace(s.namespace), harness.Label(v1alpha1.ModeKey, ""))
	},
	"the CRD only audits": func(s memcachedShop) { s.Configure(s.memcached, "mode", "audit") },
}

// halfDeleted returns linked families, in which every second owner waits for its operator.
func (s memcachedShop) halfDeleted() *families {
	f := s.linkedFamilies("a", s.finalizedOwner)
	s.awaitLinks(f)
	for i := 0; i < len(f.owners); i += 2 {
		s.Delete(f.owners[i])
	}
	return f
}

func (s memcachedShop) expectTakenBack(t *testing.T, f *families) {
	t.Helper()
	s.awaitFreeOfSexton(f.all()...)
	s.awaitNoWitness()
	s.Survive(f.children...)
	for _, owner := range f.owners {
		if !hasOperatorFinalizer(s.Get(owner)) {
			t.Errorf("%s has lost its operator's finalizer", owner.GetName())
		}
	}
}

// expectNotes checks that the owners keep their notes. An operator that
// copies annotations into a pod template would restart its pods if they went.
func (s memcachedShop) expectNotes(t *testing.T, f *families) {
	t.Helper()
	for _, owner := range f.owners {
		note := s.Get(owner).GetAnnotations()[v1alpha1.AddedByKey]
		expectMention(t, "the note on "+owner.GetName(), note, s.operator.ID())
	}
}

func TestOptingOutLetsGoOfTerminatingOwners(t *testing.T) {
	t.Parallel()
	for name, optOut := range waysToOptOut {
		t.Run(name, func(t *testing.T) {
			s := openShop(harness.Shared(t), childrenByName)
			f := s.halfDeleted()

			optOut(s)

			s.expectTakenBack(t, f)
			s.expectNotes(t, f)
		})
	}
}

func TestOptingOutWhileSextonIsDownLeavesNothingOnceItIsBack(t *testing.T) {
	t.Parallel()
	for name, optOut := range waysToOptOut {
		t.Run(name, func(t *testing.T) {
			s := openShop(harness.Interruptible(t), childrenByName)
			f := s.halfDeleted()

			s.WhileSextonIsDown(func() { optOut(s) })

			s.expectTakenBack(t, f)
		})
	}
}

func TestUninstallWithSextonDeadLeavesNoTrace(t *testing.T) {
	s := openShop(harness.Private(t), childrenByName)
	regions := s.Kind("Region", harness.ClusterScoped())
	certificates := s.Kind("Certificate", harness.NotOptedIn(), harness.InGroup("cert-manager.io"))
	certificate := s.Create(certificates.New(harness.SystemNamespace, "sexton",
		harness.Label("app.kubernetes.io/name", "sexton"), harness.Field("spec.secretName", "sexton-tls")))
	issued := s.Create(harness.Secret(harness.SystemNamespace, "sexton-tls"))
	s.startSexton()
	s.AwaitKind(regions)
	f := s.halfDeleted()
	europe, last := s.Create(regions.New("", "europe")), s.finalizedOwner("last")
	repaired := s.child("repaired", harness.MisownedBy(f.owners[1]))
	s.Sexton.Kill()
	s.Delete(last)
	s.operator.RemoveFinalizer(last, memcachedFinalizer)
	leftover := s.Validating(s.leftoverWebhook())
	s.AwaitRefusal(last)

	runUninstall(t, s.Env, s.Sexton.Kube)
	s.expectTakenBack(t, f)
	s.expectNotes(t, f)
	s.Delete(certificate)
	s.AwaitGone(issued)
	runUninstall(t, s.Env, s.Sexton.Kube, "--purge")

	s.AwaitGone(last, harness.Build(&registrationv1.MutatingWebhookConfiguration{}, "", "sexton"),
		harness.Build(&registrationv1.ValidatingWebhookConfiguration{}, "", "sexton"))
	s.awaitAsItBegan(leftover)
	repaired = s.Get(repaired)
	if !harness.References(repaired, f.owners[1]) || len(repaired.GetAnnotations()) > 0 {
		t.Errorf("the repaired reference should stay, and its note go: %v", repaired.Object["metadata"])
	}
	expectFreeOfSexton(t, s.Get(europe))
	for _, object := range f.all() {
		for key := range s.Get(object).GetAnnotations() {
			if strings.HasPrefix(key, v1alpha1.Prefix) && key != v1alpha1.OwnerKey {
				t.Errorf("%s keeps the annotation %s", harness.Describe(object), key)
			}
		}
	}
}

// kubeconfigOf returns the path of a file with that identity.
func kubeconfigOf(t *testing.T, config *rest.Config) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	if err := controlplane.WriteKubeconfig(path, config); err != nil {
		t.Fatal(err)
	}
	return path
}

// runUninstall runs `sexton uninstall`, which must succeed.
func runUninstall(t *testing.T, env *harness.Env, as *rest.Config, flags ...string) (output string) {
	t.Helper()
	args := []string{"uninstall", "--kubeconfig", kubeconfigOf(t, as), "--namespace", harness.SystemNamespace}
	result := env.Exec(harness.Binary(t, "sexton"), append(args, flags...)...)
	if result.Status != 0 {
		t.Fatalf("uninstall %s exited with %d:\n%s%s", flags, result.Status, result.Stdout, result.Stderr)
	}
	return result.Stdout + result.Stderr
}
