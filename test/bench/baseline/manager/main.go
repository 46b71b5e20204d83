// Manager is the benchmark's baseline for memory: a controller-runtime manager with no controller.
package main

import (
	"flag"
	"log"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

func main() {
	address := flag.String("metrics-bind-address", "0", "where to serve metrics")
	flag.Parse()
	ctrl.SetLogger(zap.New())

	options := ctrl.Options{Metrics: metricsserver.Options{BindAddress: *address}}
	manager, err := ctrl.NewManager(ctrl.GetConfigOrDie(), options)
	if err == nil {
		err = manager.Start(ctrl.SetupSignalHandler())
	}
	if err != nil {
		log.Fatal(err)
	}
}
