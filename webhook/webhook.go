// Package webhook serves admission: decode, decide, and patch or refuse. A request that it cannot judge is allowed.
package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/go-logr/logr"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/internal/registration"
	"sexton.dev/sexton/internal/store"
)

// Sources are what admission decides on.
type Sources struct {
	Settings interface {
		Policies() *config.Set
		Ready() error
	}
	Cache interface {
		CachedOwners(wanted link.Lookups, policies *config.Set) link.Owners
		OwnersSynced(m *object.Meta) bool
		OfKind(kind schema.GroupKind, visit func(*object.Meta) bool)
		Forbidden(kind schema.GroupKind) bool
		FinalizerUse(kind schema.GroupKind) link.FinalizerUse
	}
	// Reader, Teardowns and Clients must not wait behind the controller's rate limit.
	Reader    *store.Reader
	Teardowns *protect.TeardownReader
	Clients   *kube.Clients
	Clock     clock.PassiveClock
}

// Setup returns the handler of all of Sexton's webhooks.
func Setup(sources Sources, log logr.Logger) http.Handler {
	h := handlers{sources}
	mux := http.NewServeMux()
	for name, decide := range map[registration.Webhook]decider{
		registration.Owners:     h.owner,
		registration.Dependents: h.dependent,
		registration.Guard:      h.guard,
		registration.Settings:   h.settings,
		registration.Teardown:   h.teardown,
	} {
		mux.Handle("POST "+name.Path(), endpoint{name: name, decide: decide, clock: sources.Clock, log: log.WithValues("webhook", name)})
	}
	return mux
}

type handlers struct{ Sources }

// An answer is a decision about one request. It may come with an error, if it is the best that could be done.
type answer struct {
	patch    kube.Patch
	warnings []string
	// refusal, unless empty, is why the request is denied. It counts only from a validating webhook, and only without an error.
	refusal string
}

type decider func(context.Context, *admissionv1.AdmissionRequest) (answer, error)

// endpoint serves one webhook. controller-runtime's handler is not used,
// because it denies a request that it cannot decode or that panics.
type endpoint struct {
	name   registration.Webhook
	decide decider
	clock  clock.PassiveClock
	log    logr.Logger
}

// An update carries two objects, and the API server takes 3 MiB for each.
const maxRequest = 7 << 20

// lookupTime is how long a decision may take. An answer without look-ups is
// better than none, so it leaves time for that to reach a busy API server.
func lookupTime(r *http.Request) time.Duration {
	patience, err := time.ParseDuration(r.URL.Query().Get("timeout"))
	if err != nil || patience <= 0 {
		patience = registration.TimeoutSeconds * time.Second
	}
	return patience / 2
}

func (e endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	began := e.clock.Now()
	response := &admissionv1.AdmissionResponse{Allowed: true}
	result := "unchanged"
	if err := e.answer(w, r, response); err != nil {
		result = "error"
		e.log.Error(err, "Allowing a request that could not be judged", "request", response.UID)
	} else if response.Patch != nil {
		result = "patched"
	} else if !response.Allowed {
		result = "refused"
	}
	metrics.Admissions.WithLabelValues(string(e.name), result).Inc()
	metrics.AdmissionSeconds.WithLabelValues(string(e.name)).Observe(e.clock.Since(began).Seconds())

	review := admissionv1.AdmissionReview{Response: response}
	review.SetGroupVersionKind(admissionv1.SchemeGroupVersion.WithKind("AdmissionReview"))
	w.Header().Set("Content-Type", "application/json")
	if err := json.NewEncoder(w).Encode(review); err != nil {
		e.log.V(1).Info("Cannot send an answer", "error", err.Error())
	}
}

func (e endpoint) answer(w http.ResponseWriter, r *http.Request, response *admissionv1.AdmissionResponse) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	ctx, cancel := context.WithTimeout(r.Context(), lookupTime(r))
	defer cancel()
	body := bytes.NewBuffer(make([]byte, 0, min(max(r.ContentLength, 0), maxRequest)+bytes.MinRead))
	if _, err := body.ReadFrom(http.MaxBytesReader(w, r.Body, maxRequest)); err != nil {
		return fmt.Errorf("reading the request: %w", err)
	}
	var review admissionv1.AdmissionReview
	err = json.Unmarshal(body.Bytes(), &review)
	if review.Request == nil {
		return errors.Join(errors.New("the body is not an AdmissionReview"), err)
	}
	if response.UID = review.Request.UID; err != nil {
		return fmt.Errorf("decoding the request: %w", err)
	}
	if !e.judges(review.Request) {
		return nil
	}

	decision, err := e.decide(ctx, review.Request)
	for _, warning := range decision.warnings {
		response.Warnings = append(response.Warnings, "sexton: "+warning)
	}
	if decision.refusal != "" && err == nil && e.name.Validates() {
		response.Allowed = false
		response.Result = &metav1.Status{Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: decision.refusal}
	}
	if len(decision.patch) > 0 {
		patch, encodeErr := decision.patch.JSON()
		if encodeErr != nil {
			return encodeErr
		}
		response.Patch, response.PatchType = patch, new(admissionv1.PatchTypeJSONPatch)
	}
	return err
}

// judges is false of a request that only somebody's edit of the rules can have sent here.
func (e endpoint) judges(req *admissionv1.AdmissionRequest) bool {
	if e.name.Validates() {
		return req.SubResource == "" && req.Operation == admissionv1.Delete
	}
	return req.SubResource == "" && (req.Operation == admissionv1.Create || req.Operation == admissionv1.Update)
}
