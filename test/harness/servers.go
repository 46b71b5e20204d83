package harness

import (
	"encoding/json"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Webhook builds a fail-closed one for updates in a kind's API group.
func Webhook(kind *Kind, backend registrationv1.WebhookClientConfig) registrationv1.ValidatingWebhook {
	return registrationv1.ValidatingWebhook{
		Name:                    "guard." + kind.Group,
		ClientConfig:            backend,
		FailurePolicy:           new(registrationv1.Fail),
		SideEffects:             new(registrationv1.SideEffectClassNone),
		AdmissionReviewVersions: []string{"v1"},
		Rules: []registrationv1.RuleWithOperations{{
			Operations: []registrationv1.OperationType{registrationv1.Update},
			Rule: registrationv1.Rule{
				APIGroups:   []string{kind.Group},
				APIVersions: []string{"*"},
				Resources:   []string{"*"},
			},
		}},
	}
}

// ServiceBackend calls a Service. The webhook is dead unless the test makes that.
func ServiceBackend(namespace, name string) registrationv1.WebhookClientConfig {
	return registrationv1.WebhookClientConfig{
		Service: &registrationv1.ServiceReference{Namespace: namespace, Name: name},
	}
}

// DenyingBackend serves a webhook that denies every request, and counts them.
func (e *Env) DenyingBackend(message string) (registrationv1.WebhookClientConfig, *atomic.Int64) {
	return e.backend(admissionv1.AdmissionResponse{Result: &metav1.Status{Message: message}})
}

// PatchingBackend serves a webhook that answers every request with one JSON patch.
func (e *Env) PatchingBackend(patch string) registrationv1.WebhookClientConfig {
	backend, _ := e.backend(admissionv1.AdmissionResponse{
		Allowed:   true,
		Patch:     []byte(patch),
		PatchType: new(admissionv1.PatchTypeJSONPatch),
	})
	return backend
}

func (e *Env) backend(answer admissionv1.AdmissionResponse) (registrationv1.WebhookClientConfig, *atomic.Int64) {
	calls := &atomic.Int64{}
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil || review.Request == nil {
			http.Error(w, "not an admission review", http.StatusBadRequest)
			return
		}
		calls.Add(1)
		response := answer
		response.UID = review.Request.UID
		review.Request, review.Response = nil, &response
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(review) // The API server reports a broken answer.
	}))
	e.t.Cleanup(server.Close)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return registrationv1.WebhookClientConfig{URL: &server.URL, CABundle: authority}, calls
}

// Validating registers the webhook, and returns its configuration.
func (e *Env) Validating(webhook registrationv1.ValidatingWebhook) *Object {
	e.t.Helper()
	return e.Create(e.configuration(webhook))
}

// Mutating is Validating for the other phase of admission.
func (e *Env) Mutating(webhook registrationv1.ValidatingWebhook) *Object {
	e.t.Helper()
	configuration := e.configuration(webhook)
	configuration.SetKind("MutatingWebhookConfiguration")
	return e.Create(configuration)
}

func (e *Env) configuration(webhook registrationv1.ValidatingWebhook) *Object {
	typed := &registrationv1.ValidatingWebhookConfiguration{Webhooks: []registrationv1.ValidatingWebhook{webhook}}
	return Build(typed, "", e.Unique("guard-"+rand.String(5)))
}

// AwaitRefusal waits until the API server refuses changes to the object.
func (c *Client) AwaitRefusal(object *Object) {
	c.t.Helper()
	c.Eventually("a change to "+Describe(object)+" is refused", func() bool {
		probe := edited(object.DeepCopy(), []Edit{Label("probe", "true")})
		return client.IgnoreNotFound(c.API.Patch(c.t.Context(), probe,
			client.MergeFrom(object), client.DryRunAll)) != nil
	})
}

// An Interceptor answers a request that comes to a [Proxy], by itself or through the API server.
type Interceptor func(w http.ResponseWriter, r *http.Request, apiServer http.Handler)

// Proxy serves on loopback until the test ends, and returns the way to it.
// What it passes on has upstream's identity.
func Proxy(t T, upstream *rest.Config, intercept Interceptor) *rest.Config {
	t.Helper()
	address, err := url.Parse(upstream.Host)
	must(t, err, "making a proxy")
	apiServer := httputil.NewSingleHostReverseProxy(address)
	apiServer.FlushInterval = -1
	apiServer.ErrorLog = log.New(io.Discard, "", 0)
	apiServer.Transport, err = rest.TransportFor(upstream)
	must(t, err, "making a proxy")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		intercept(w, r, apiServer)
	}))
	t.Cleanup(func() {
		_ = server.Config.Close() // The server's own Close would wait for the watches.
	})
	return &rest.Config{Host: server.URL}
}

// RefusingProxy is a [Proxy] that answers a request itself if refuse gives an error for it.
func RefusingProxy(t T, upstream *rest.Config, refuse func(*http.Request) *apierrors.StatusError) *rest.Config {
	t.Helper()
	return Proxy(t, upstream, func(w http.ResponseWriter, r *http.Request, apiServer http.Handler) {
		refusal := refuse(r)
		if refusal == nil {
			apiServer.ServeHTTP(w, r)
			return
		}
		status := refusal.Status()
		status.APIVersion, status.Kind = "v1", "Status"
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(int(status.Code))
		_ = json.NewEncoder(w).Encode(status) // The client reports a broken answer.
	})
}
