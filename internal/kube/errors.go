package kube

import (
	"errors"
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The API server tells these causes apart only in words.
var (
	conversionMessage = regexp.MustCompile(`conversion webhook for .* failed`)
	escalationMessage = regexp.MustCompile(`attempting to grant RBAC permissions not currently held`)
)

// StatusOf returns the API server's answer, if an error is one.
func StatusOf(err error) (metav1.Status, bool) {
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		return metav1.Status{}, false
	}
	return status.Status(), true
}

// IsAbsent reports whether an error says that this very object does not exist.
func IsAbsent(err error, name string) bool {
	status, _ := StatusOf(err)
	return apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err) && !IsNamespaceGone(err) &&
		status.Details != nil && status.Details.Name == name
}

// IsNamespaceGone reports whether an error says that a namespace does not exist.
func IsNamespaceGone(err error) bool {
	status, _ := StatusOf(err)
	return apierrors.IsNotFound(err) && status.Details != nil && status.Details.Kind == Namespaces.Plural
}

// IsConversionFailure reports whether a conversion webhook is the cause of an error.
func IsConversionFailure(err error) bool {
	return err != nil && conversionMessage.MatchString(err.Error())
}

// IsEscalation reports whether a write to an RBAC object was refused for the rights that it grants.
func IsEscalation(err error) bool {
	// A binding whose role is missing cannot be checked, and is refused with the role's NotFound.
	status, _ := StatusOf(err)
	return apierrors.IsForbidden(err) && escalationMessage.MatchString(status.Message) ||
		apierrors.IsNotFound(err) && status.Details != nil && strings.HasSuffix(strings.ToLower(status.Details.Kind), "role")
}
