// Webhook is the benchmark's baseline for latency: a controller-runtime webhook
// that answers every request with the same patch, without looking at the object.
// Under /read it first makes one live read.
package main

import (
	"context"
	"crypto/tls"
	"flag"
	"log"
	"net/http"

	"gomodules.xyz/jsonpatch/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

func main() {
	// The API server speaks HTTP/1.1 to a Service, and to Sexton. Only on loopback would it try HTTP/2.
	onlyHTTP1 := func(config *tls.Config) { config.NextProtos = []string{"http/1.1"} }
	options := webhook.Options{Host: "127.0.0.1", TLSOpts: []func(*tls.Config){onlyHTTP1}}
	flag.IntVar(&options.Port, "port", 9443, "the port on loopback")
	flag.StringVar(&options.CertDir, "cert-dir", "", "the directory with tls.crt and tls.key")
	read := flag.String("read", "", "the API path of the object that /read reads")
	flag.Parse()
	ctrl.SetLogger(zap.New())

	server := webhook.NewServer(options)
	api := discovery.NewDiscoveryClientForConfigOrDie(ctrl.GetConfigOrDie()).RESTClient()
	patch := func(context.Context, admission.Request) admission.Response {
		// Sexton would take a made-up finalizer for an operator's, and then add its own to no new owner of the kind.
		finalizers := []string{metav1.FinalizerDeleteDependents}
		return admission.Patched("", jsonpatch.NewOperation("add", "/metadata/finalizers", finalizers))
	}
	readAndPatch := func(ctx context.Context, request admission.Request) admission.Response {
		if err := api.Get().AbsPath(*read).Do(ctx).Error(); err != nil {
			return admission.Errored(http.StatusInternalServerError, err)
		}
		return patch(ctx, request)
	}
	server.Register("/fixed", &admission.Webhook{Handler: admission.HandlerFunc(patch)})
	server.Register("/read", &admission.Webhook{Handler: admission.HandlerFunc(readAndPatch)})
	if err := server.Start(ctrl.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}
