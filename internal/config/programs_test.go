package config_test

import (
	"testing"

	"sexton.dev/sexton/internal/config"
)

func TestNamesThatManyProgramsShareAreKnown(t *testing.T) {
	for name, want := range map[string]bool{
		"manager": true, "kopf": true, "OpenAPI-Generator": true, "fabric8-kubernetes-client": true, "Go-http-client": true,
		"postgres-operator": false, "cert-manager": false,
	} {
		if config.SharedManager(name) != want || !config.OperatorManager(name) {
			t.Errorf("manager %s: want shared to be %t, and a possible operator", name, want)
		}
	}
	if !config.SharedFinalizer("kopf.zalando.org/KopfFinalizerMarker") || config.SharedFinalizer("cache.example.com/cleanup") {
		t.Error("want only the framework's finalizer to be shared")
	}
}

func TestPolicyEngineIsKnownByAnyOfItsNames(t *testing.T) {
	for name, want := range map[string]bool{
		"validate.kyverno.svc-fail": true, "gatekeeper-webhook-service": true, "clusterwide-psp.kubewarden.admission": true,
		"vmemcached.kb.io": false, "": false,
	} {
		if config.PolicyEngine("webhook", name) != want {
			t.Errorf("%q: want %t", name, want)
		}
	}
}
