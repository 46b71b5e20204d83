package harness

import (
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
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
			Rule:       registrationv1.Rule{APIGroups: []string{kind.Group}, APIVersions: []string{"*"}, Resources: []string{"*"}},
		}},
	}
}

// ServiceBackend calls a Service. The webhook is dead unless the test makes that.
func ServiceBackend(namespace, name string) registrationv1.WebhookClientConfig {
	return registrationv1.WebhookClientConfig{Service: &registrationv1.ServiceReference{Namespace: namespace, Name: name}}
}

// DenyingBackend serves a webhook that denies every request, and counts them.
func (e *Env) DenyingBackend(message string) (registrationv1.WebhookClientConfig, *atomic.Int64) {
	return e.backend(admissionv1.AdmissionResponse{Result: &metav1.Status{Message: message}})
}

// PatchingBackend serves a webhook that answers every request with one JSON patch.
func (e *Env) PatchingBackend(patch string) registrationv1.WebhookClientConfig {
	backend, _ := e.backend(admissionv1.AdmissionResponse{Allowed: true, Patch: []byte(patch), PatchType: new(admissionv1.PatchTypeJSONPatch)})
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
		return client.IgnoreNotFound(c.API.Patch(c.t.Context(), probe, client.MergeFrom(object), client.DryRunAll)) != nil
	})
}
