package bypass

import (
	"context"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/redact"
	"sexton.dev/sexton/internal/rights"
)

// Diagnose explains why a request about an object, or about all of its resource, failed.
func (d *Diagnoser) Diagnose(ctx context.Context, err error, verb string, m *object.Meta) Diagnosis {
	if err == nil {
		return Diagnosis{}
	}
	diagnosis := d.diagnose(ctx, err, verb, m)
	diagnosis.Err = err
	status, answered := kube.StatusOf(err)
	if !answered {
		return diagnosis
	}
	quoted := redact.Manifest{}.Quote(status.Message)
	if preamble, words := othersWords(err, status.Message); words != "" && m.Name != "" {
		quoted = preamble + d.quote(ctx, words, m)
	}
	if account, _ := config.AccountOf(d.self); account.Name == "sexton" && kube.IsMissingRight(err) {
		quoted += ". To grant it, " + rights.Advice(m.Resource)
	}
	if b := diagnosis.Blocker; b != nil && b.Message == status.Message {
		b.Message = quoted
	}
	diagnosis.Err = quotedError{strings.Replace(err.Error(), status.Message, quoted, 1), err}
	return diagnosis
}

// othersWords splits a refusal where the words begin of a webhook, a policy or a validation rule, which have seen
// the object and may repeat any of it. They are empty if the whole message is the API server's or Sexton's own.
func othersWords(err error, message string) (preamble, words string) {
	const denied, invalid = " denied request: ", " is invalid: "
	if preamble := deniedMessage.FindString(message); preamble != "" {
		rest, explained := strings.CutPrefix(message, preamble+": ")
		if !explained {
			return message, ""
		}
		return preamble + ": ", rest
	}
	if match := policyMessage.FindStringSubmatch(message); match != nil {
		if match[1] == Confinement {
			return message, ""
		}
		return cutAfter(message, denied)
	}
	switch {
	case apierrors.IsInvalid(err):
		return cutAfter(message, invalid)
	case kube.IsConversionFailure(err):
		return cutAfter(message, " failed: ")
	case apierrors.IsBadRequest(err):
		return "", message
	}
	return message, ""
}

func cutAfter(message, separator string) (preamble, rest string) {
	before, after, found := strings.Cut(message, separator)
	if !found {
		return "", message
	}
	return before + separator, after
}

// quote reads the object to see what the words repeat of it. A Secret is never read.
func (d *Diagnoser) quote(ctx context.Context, words string, m *object.Meta) string {
	if m.Resource.GroupKind() == kube.Secrets.GroupKind() {
		return "its words are left out, since they may repeat the Secret's data"
	}
	whole, err := d.clients.Whole(ctx, m)
	switch {
	case kube.IsConversionFailure(err):
		return redact.Manifest{}.Quote(words) // The webhook's failure is all that there is to show.
	case err != nil:
		return "its words are left out, since the object could not be read to see what they repeat of it"
	}
	manifest := redact.Manifest{Content: whole.Object}
	if p := d.policies().KindIn(m.Resource.GroupKind(), m.Namespace); p != nil {
		manifest.Hidden = p.Redact
	}
	return manifest.Quote(words)
}

// A quotedError is its cause in all but words.
type quotedError struct {
	text  string
	cause error
}

func (e quotedError) Error() string { return e.text }

func (e quotedError) Unwrap() error { return e.cause }
