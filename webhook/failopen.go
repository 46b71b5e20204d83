package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/go-logr/logr"
	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/registration"
)

const (
	// readTimeout bounds the reading of a request's body. No API server waits longer for a webhook.
	readTimeout = 30 * time.Second
	// maxBodySize is where admission.Webhook stops reading.
	maxBodySize = 7 << 20
)

var errNotAReview = errors.New("the body is not an AdmissionReview")

// failOpen serves one handler through admission.Webhook, and allows the requests that admission.Webhook
// alone would deny: those that it cannot decode, and those for which the handler fails or panics.
type failOpen struct {
	name    registration.Webhook
	handler admission.Handler
	webhook *admission.Webhook
	clock   clock.PassiveClock
	log     logr.Logger
}

func newFailOpen(
	name registration.Webhook, handler admission.Handler, clock clock.PassiveClock, log logr.Logger,
) *failOpen {
	f := &failOpen{name: name, handler: handler, clock: clock, log: log.WithValues("webhook", name)}
	f.webhook = &admission.Webhook{
		Handler: f,
		// The default makes a logger for every request, although hardly any request logs.
		LogConstructor: func(logr.Logger, *admission.Request) logr.Logger { return f.log },
	}
	return f
}

// failed is the response of a handler that could not judge a request.
// It may be given patches and warnings, as the best that could be done.
func failed(err error) admission.Response {
	return admission.Errored(http.StatusInternalServerError, err)
}

// A call is one request on its way through admission.Webhook.
type call struct {
	http.ResponseWriter
	began time.Time
	// handled is true once the request has been decoded, and has reached Handle.
	handled bool
}

type callKey struct{}

// Write drops the denial with which admission.Webhook answers a request that it cannot decode.
func (c *call) Write(data []byte) (int, error) {
	if !c.handled {
		return len(data), nil
	}
	return c.ResponseWriter.Write(data)
}

// ServeHTTP sets the deadlines, and allows a request that never reaches Handle.
func (f *failOpen) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodPost {
		http.Error(w, http.StatusText(http.StatusMethodNotAllowed), http.StatusMethodNotAllowed)
		return
	}
	c := &call{ResponseWriter: w, began: f.clock.Now()}
	// Only a writer without a connection has no deadline to set.
	_ = http.NewResponseController(w).SetReadDeadline(c.began.Add(readTimeout))
	// The server cancels its requests when it begins to stop, but those in flight are still owed their look-ups.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), lookupTimeout(r))
	defer cancel()

	// admission.Webhook keeps the body to itself, and an answer needs the UID in it.
	var body bytes.Buffer
	body.Grow(int(min(max(r.ContentLength, 0), maxBodySize)))
	r = r.WithContext(context.WithValue(ctx, callKey{}, c))
	r.Body = io.NopCloser(io.TeeReader(r.Body, &body))
	w.Header().Set("Content-Type", "application/json")
	f.webhook.ServeHTTP(c, r)
	if c.handled {
		return
	}

	uid := uidOf(body.Bytes())
	f.observe(c, uid, failed(errNotAReview))
	review := admissionv1.AdmissionReview{Response: &admissionv1.AdmissionResponse{UID: uid, Allowed: true}}
	review.SetGroupVersionKind(admissionv1.SchemeGroupVersion.WithKind("AdmissionReview"))
	if err := json.NewEncoder(w).Encode(review); err != nil {
		f.log.V(1).Info("Cannot send an answer", "error", err.Error())
	}
}

// lookupTimeout is how long a handler may take. An answer without look-ups is
// better than none, so half of the API server's timeout is left for sending that answer.
func lookupTimeout(r *http.Request) time.Duration {
	timeout, err := time.ParseDuration(r.URL.Query().Get("timeout"))
	if err != nil || timeout <= 0 {
		timeout = registration.TimeoutSeconds * time.Second
	}
	return timeout / 2
}

// uidOf returns the UID in an AdmissionReview that cannot be decoded as a whole, or "".
func uidOf(body []byte) types.UID {
	var review struct {
		Request struct {
			UID types.UID `json:"uid"`
		} `json:"request"`
	}
	_ = json.Unmarshal(body, &review)
	return review.Request.UID
}

// Handle returns the handler's response, allowed unless a validating webhook refuses the request.
func (f *failOpen) Handle(ctx context.Context, req admission.Request) admission.Response {
	c := ctx.Value(callKey{}).(*call)
	c.handled = true

	response := f.callHandler(ctx, req)
	f.observe(c, req.UID, response)
	if !f.refuses(response) {
		response.Allowed = true
		response.Result = nil
	}
	for i, warning := range response.Warnings {
		response.Warnings[i] = "sexton: " + warning
	}
	return response
}

func (f *failOpen) callHandler(ctx context.Context, req admission.Request) (response admission.Response) {
	defer func() {
		if cause := recover(); cause != nil {
			response = failed(fmt.Errorf("panic: %v", cause))
		}
	}()
	switch {
	case req.Operation == "":
		return failed(errNotAReview)
	case f.name.Validates() && isCheck(req):
		return admission.Allowed("").WithWarnings(registration.ValidatingReached)
	case !f.expects(req):
		return admission.Allowed("")
	}
	return f.handler.Handle(ctx, req)
}

// isCheck reports whether a request is the dry run of `sexton check`.
func isCheck(req admission.Request) bool {
	createsRecord := req.Operation == admissionv1.Create && resourceOf(req).GroupKind() == kube.Records.GroupKind()
	return createsRecord && ptr.Deref(req.DryRun, false)
}

// expects is false of a request that only somebody's edit of the webhook's rules can have sent here.
func (f *failOpen) expects(req admission.Request) bool {
	if req.SubResource != "" {
		return false
	}
	if f.name.Validates() {
		return req.Operation == admissionv1.Delete
	}
	return req.Operation == admissionv1.Create || req.Operation == admissionv1.Update
}

func (f *failOpen) refuses(response admission.Response) bool {
	return f.name.Validates() && response.Result != nil && response.Result.Code == http.StatusForbidden
}

// observe counts a response, and logs a failure. Nothing of a request is logged but its UID,
// since its object may be a Secret.
func (f *failOpen) observe(c *call, uid types.UID, response admission.Response) {
	result := "unchanged"
	switch {
	case f.refuses(response):
		result = "refused"
	case !response.Allowed && response.Result != nil:
		result = "error"
		f.log.Error(errors.New(response.Result.Message), "Allowing a request that could not be judged", "request", uid)
	case len(response.Patches) > 0:
		result = "patched"
	}
	metrics.Admissions.WithLabelValues(string(f.name), result).Inc()
	metrics.AdmissionSeconds.WithLabelValues(string(f.name)).Observe(f.clock.Since(c.began).Seconds())
}
