//go:build cluster

package cluster

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"sexton.dev/sexton/test/harness"
)

// The node has the image from the archive in dist, which `make dist` must have written.
func TestPackagesAloneInstallSextonAndEndAStuckDeletion(t *testing.T) {
	c := connect(t)
	s := c.newShell()
	must(t, os.CopyFS(s.dir, os.DirFS(filepath.Join(harness.Root(t), "dist"))))
	repository, version := splitImage(*image)
	archive := "kubectl-sexton_" + version + "_linux_" + runtime.GOARCH + ".tar.gz"
	s.sh("sha256sum --check checksums.txt")
	s.sh("mkdir -p ~/.local/bin && tar -xzf " + archive + " -C ~/.local/bin kubectl-sexton")
	checksum, _, _ := strings.Cut(s.sh("sha256sum "+archive), " ")
	s.expect("cat krew.yaml", archive, checksum, "version: v"+version)
	s.expect("kubectl sexton version", "version "+version+"\n")

	t.Log("The single manifest installs Sexton.")
	s.sh("kubectl apply -f install.yaml")
	c.awaitService()
	s.expect("kubectl exec -n sexton-system deployment/sexton -- /sexton version", "version "+version+"\n")
	s.releaseStuckOwner("first")
	s.sh("kubectl sexton uninstall --yes && kubectl delete -f install.yaml --ignore-not-found")

	t.Log("So does the chart's package.")
	c.newRelease(*helm4)
	s.sh("helm install sexton sexton-" + version + ".tgz -n sexton-system --create-namespace --wait " +
		"--set image.repository=" + repository)
	c.awaitService()

	t.Log("The plugin from make install works too, and kubectl finds its completion.")
	s = c.newShell()
	s.enterCheckout()
	s.sh(`make install PREFIX="$HOME/my tools"`)
	s.dir = s.home
	s.set("PATH", s.home+"/my tools/bin:"+os.Getenv("PATH"))
	s.expect("kubectl __complete sexton rel", "release")
	s.releaseStuckOwner("second")
}

func (s *shell) expect(command string, texts ...string) {
	s.t.Helper()
	output := s.sh(command)
	for _, text := range texts {
		if !strings.Contains(output, text) {
			s.t.Errorf("%s does not print %q:\n%s", command, text, output)
		}
	}
}

func (s *shell) releaseStuckOwner(name string) {
	s.t.Helper()
	stuck := s.Create(s.memcached.New(s.shop, name, harness.Finalizer(operatorFinalizer)))
	settings := s.Create(harness.ConfigMap(s.shop, name, harness.NamesOwner(stuck)))
	s.Delete(stuck)
	s.sh("kubectl sexton release --yes -n " + s.shop + " " + s.memcached.Name + "/" + name)
	s.AwaitGone(stuck, settings)
}
