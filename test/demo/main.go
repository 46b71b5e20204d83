// Demo tells five stories on a real control plane, each first without Sexton
// and then with it, and fails if one ends differently. With -dev it runs the
// same control plane for you to try things by hand.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"al.essio.dev/pkg/shellescape"

	"sexton.dev/sexton/test/controlplane"
	"sexton.dev/sexton/test/harness"
)

func main() {
	dev := flag.Bool("dev", false, "run until interrupted, and print a kubeconfig")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := harness.Run(ctx, func(t harness.T) {
		fmt.Println("Starting etcd, kube-apiserver and kube-controller-manager on loopback.")
		env := harness.New(t, controlplane.Options{})
		if *dev {
			develop(t, env)
		} else {
			tellStories(shell{t, env})
		}
	})
	interrupted := ctx.Err() != nil
	stop()
	switch {
	case err != nil && interrupted:
		fmt.Fprintln(os.Stderr, "\nInterrupted. Everything is stopped.")
		os.Exit(130)
	case err != nil:
		fmt.Fprintln(os.Stderr, "\nFAILED:", err)
		os.Exit(1)
	}
}

func tellStories(s shell) {
	// The kinds come first, so that a leak is never just the collector being late to learn of one.
	operator := func(name string) *harness.Operator {
		return s.Operator(s.PlainNamespace(name+"-system"), name+"-operator")
	}
	kind := func(name, group string, options ...harness.KindOption) *harness.Kind {
		return s.Kind(name, append(options, harness.InGroup(group), harness.NotOptedIn())...)
	}
	teardown := tornDownOperator{postgres: kind("Postgres", "sql.example.com")}
	uninstall := uninstalledRelease{mysql: kind("MySQL", "mysql.example.com")}
	leak := leakedDeployment{operator: operator("memcached")}
	leak.memcached = kind("Memcached", "cache.example.com", harness.ManagedBy(leak.operator))
	failing := failingFinalizer{operator: operator("ansible")}
	failing.database = kind("Database", "db.example.com", harness.ManagedBy(failing.operator))
	stuck := stuckNamespace{services: kind("Service", cloudGroup), bindings: kind("Binding", cloudGroup)}
	s.AwaitCollector(leak.memcached, failing.database, stuck.services, stuck.bindings)

	for i, story := range []story{teardown, uninstall, leak, failing, stuck} {
		title, background := story.introduce()
		fmt.Printf("\n\n%d. %s\n\n%s\n", i+1, title, background)
		fmt.Print("\nWithout Sexton\n\n")
		story.without(s)
		fmt.Print("\nWith Sexton\n\n")
		s.Sexton.Start()
		story.with(s)
		s.Sexton.Stop()
	}
	fmt.Println("\nAll five stories ended as they should. To try it by hand: make dev")
}

type story interface {
	introduce() (title, background string)
	without(s shell)
	with(s shell)
}

const devInstructions = `Sexton is running. In another terminal, in this directory:

  export KUBECONFIG=%s
  export PATH=%s:%s:"$PATH"

  kubectl apply -f config/samples/operator.yaml -f config/samples/crd.yaml
  kubectl apply -f config/samples/shop.yaml
  kubectl -n shop delete memcached cache --wait=false
  kubectl sexton why -n shop memcached/cache
  kubectl -n ops delete deployment memcached-operator
  kubectl -n shop wait --for=delete memcached/cache
  kubectl -n shop get configmaps
  kubectl get cleanups

Log:      %s
Metrics:  http://%s/metrics

There is no node, so pods do not run. Ctrl-C stops everything and deletes the data.
`

func develop(t harness.T, env *harness.Env) {
	env.Sexton.Start()
	fmt.Printf(devInstructions,
		shellescape.Quote(env.Plane.Kubeconfig),
		shellescape.Quote(filepath.Dir(harness.Binary(t, "kubectl-sexton"))),
		shellescape.Quote(filepath.Dir(env.Plane.Kubectl())),
		env.Sexton.LogPath(), env.Sexton.MetricsAddress)
	<-t.Context().Done()
}
