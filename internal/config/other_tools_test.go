package config_test

import (
	"testing"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/test/fixture"
)

func TestNamesThatManyProgramsShareAreKnown(t *testing.T) {
	for name, want := range map[string]bool{
		"manager":                   true,
		"kopf":                      true,
		"OpenAPI-Generator":         true,
		"fabric8-kubernetes-client": true,
		"Go-http-client":            true,
		"postgres-operator":         false,
		"cert-manager":              false,
	} {
		if config.SharedManager(name) != want || !config.OperatorManager(name) {
			t.Errorf("manager %s: want shared to be %t, and a possible operator", name, want)
		}
	}
	if !config.SharedFinalizer("kopf.zalando.org/KopfFinalizerMarker") {
		t.Error("want the framework's finalizer to be shared")
	}
	if config.SharedFinalizer("cache.example.com/cleanup") {
		t.Error("want only the framework's finalizer to be shared")
	}
}

func TestPolicyEngineIsKnownByAnyOfItsNames(t *testing.T) {
	for name, want := range map[string]bool{
		"validate.kyverno.svc-fail":            true,
		"gatekeeper-webhook-service":           true,
		"clusterwide-psp.kubewarden.admission": true,
		"vmemcached.kb.io":                     false,
		"":                                     false,
	} {
		if config.PolicyEngine("webhook", name) != want {
			t.Errorf("%q: want %t", name, want)
		}
	}
}

func TestTrackingIDCountsOnlyOnTheObjectThatItNames(t *testing.T) {
	for id, want := range map[string]bool{
		"app:/ConfigMap:shop/cache":                  true,
		"app:/ConfigMap:shop/other":                  false,
		"app:/ConfigMap:depot/cache":                 false,
		"app:cache.example.com/Memcached:shop/cache": false,
		"": false,
	} {
		if m, _ := marked("argocd.argoproj.io/tracking-id=" + id); config.AppliedByArgo(m) != want {
			t.Errorf("%q: want %t", id, want)
		}
	}
}

func TestTrackingLabelCountsOnlyOnWhatArgoCDWrote(t *testing.T) {
	labelled, _ := marked("label app.kubernetes.io/instance=shop")
	plain, _ := marked("label app=shop")
	for manager, want := range map[string]bool{
		"argocd-controller":             true,
		"argocd-application-controller": true,
		"argocd-server":                 false,
		"helm":                          false,
		"manager":                       false,
	} {
		wrote := fixture.Managed(object.Manager{Name: manager})
		withLabel := config.AppliedByArgo(fixture.With(labelled, wrote))
		withoutLabel := config.AppliedByArgo(fixture.With(plain, wrote))
		if withLabel != want || withoutLabel {
			t.Errorf("%s: want %t with the label, and false without", manager, want)
		}
	}
}
