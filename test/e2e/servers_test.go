package e2e

import (
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/test/harness"
)

func TestLeaseIsGivenUpWhileAdmissionAndProbesAreStillServed(t *testing.T) {
	s := openShop(harness.Private(t))
	s.startSexton("--leader-elect", "--shutdown-delay=1h")
	leaseIsHeld := func() bool {
		var lease coordinationv1.Lease
		key := client.ObjectKey{Namespace: harness.SystemNamespace, Name: "sexton"}
		if err := s.API.Get(t.Context(), key, &lease); err != nil {
			t.Fatal(err)
		}
		return ptr.Deref(lease.Spec.HolderIdentity, "") != ""
	}
	if !leaseIsHeld() {
		t.Fatal("Sexton does not hold the lease")
	}

	s.Sexton.Signal(syscall.SIGTERM)

	s.Eventually("the lease is free", func() bool { return !leaseIsHeld() })
	if !harness.Held(s.owner("during")) {
		t.Error("a create during the delay missed the webhook")
	}
	for path, want := range map[string]int{"/healthz": http.StatusOK, "/readyz": http.StatusInternalServerError} {
		if got := httpStatus(t, &rest.Config{}, "http://"+s.Sexton.HealthAddress+path); got != want {
			t.Errorf("%s answers %d, want %d", path, got, want)
		}
	}
	s.Sexton.Kill()
}

func TestMetricsNeedTheRightToGetThemAndAddressesAreChecked(t *testing.T) {
	env := harness.Private(t)
	namespace := env.PlainNamespace("monitoring")
	tokenOf := func(name string) string {
		env.Account(namespace, name)
		return strings.TrimSpace(env.Kubectl("create", "token", "-n", namespace, name).Stdout)
	}
	reader := tokenOf("reader")
	env.Kubectl("create", "clusterrole", "reader", "--verb=get", "--non-resource-url=/metrics")
	env.Kubectl("create", "clusterrolebinding", "reader", "--clusterrole=reader",
		"--serviceaccount="+namespace+":reader")
	env.Sexton.Start("--metrics-secure")
	var configuration registrationv1.MutatingWebhookConfiguration
	if err := env.API.Get(t.Context(), client.ObjectKey{Name: "sexton"}, &configuration); err != nil {
		t.Fatal(err)
	}
	trust := rest.TLSClientConfig{CAData: configuration.Webhooks[0].ClientConfig.CABundle}

	for name, c := range map[string]struct {
		token string
		want  int
	}{
		"no token":        {"", http.StatusUnauthorized},
		"a garbled token": {"garbled", http.StatusUnauthorized},
		"another account": {tokenOf("other"), http.StatusForbidden},
		"the reader":      {reader, http.StatusOK},
	} {
		config := &rest.Config{BearerToken: c.token, TLSClientConfig: trust}
		if got := httpStatus(t, config, "https://"+env.Sexton.MetricsAddress+"/metrics"); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}

	t.Log("A port that is taken stops the start, and the address 0 turns its server off.")
	env.Sexton.Stop()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	env.Sexton.Launch("--webhook-bind-address=" + listener.Addr().String())
	if env.Sexton.Wait() != 1 || !strings.Contains(env.Sexton.Log(), "sexton: --webhook-bind-address: listen") {
		t.Errorf("the log is:\n%s", env.Sexton.Log())
	}
	env.Sexton.Start("--webhook-bind-address=0", "--metrics-bind-address=0")
}

func httpStatus(t *testing.T, config *rest.Config, url string) int {
	t.Helper()
	caller, err := rest.HTTPClientFor(config)
	if err != nil {
		t.Fatal(err)
	}
	response, err := caller.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	return response.StatusCode
}
