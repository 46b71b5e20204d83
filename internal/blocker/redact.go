package blocker

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/redact"
)

// Diagnose explains why a request about an object, or about all of its resource, failed.
func (d *Diagnoser) Diagnose(ctx context.Context, err error, verb string, m *object.Meta) Diagnosis {
	diagnosis := d.diagnose(ctx, err, verb, m)
	if diagnosis.Err = err; err == nil {
		return diagnosis
	}
	var secrets redact.Secrets
	b, p := diagnosis.Blocker, d.policies().Kind(m.Resource.GroupKind())
	// A webhook or a validation rule may quote the object, which only then is read whole. A Secret never is.
	if b != nil && b.Reason != v1alpha1.BlockedDeadWebhook && p != nil && m.Name != "" {
		if whole, err := d.clients.Dynamic.Resource(m.Resource.GVR()).Namespace(m.Namespace).Get(ctx, m.Name, metav1.GetOptions{}); err == nil {
			secrets = redact.Manifest(whole, p.Redact)
		}
	}
	if b != nil {
		b.Message = secrets.Text(b.Message)
	}
	diagnosis.Err = redactedError{secrets.Text(err.Error()), err}
	return diagnosis
}

// A redactedError is its cause in all but words.
type redactedError struct {
	text  string
	cause error
}

func (e redactedError) Error() string { return e.text }
func (e redactedError) Unwrap() error { return e.cause }
