package kube

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The API server tells these causes apart only in words.
var (
	conversionMessage = regexp.MustCompile(`conversion webhook for .* failed`)
	escalationMessage = regexp.MustCompile(`attempting to grant RBAC permissions not currently held`)
	noRightMessage    = regexp.MustCompile(`User ".*" cannot \w+ resource "`)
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

// IsMissingRight reports whether the authorizer refused a request. Admission refuses with the same code.
func IsMissingRight(err error) bool {
	status, _ := StatusOf(err)
	return apierrors.IsForbidden(err) && noRightMessage.MatchString(status.Message)
}

// IsEscalation reports whether a write to an RBAC object was refused for the rights that it grants.
func IsEscalation(err error) bool {
	// A binding whose role is missing cannot be checked, and is refused with the role's NotFound.
	status, _ := StatusOf(err)
	namesRole := status.Details != nil && strings.HasSuffix(strings.ToLower(status.Details.Kind), "role")
	return apierrors.IsForbidden(err) && escalationMessage.MatchString(status.Message) ||
		apierrors.IsNotFound(err) && namesRole
}

// The namespace controller says what remains only in words.
var (
	remainingFinalizer = regexp.MustCompile(`(\S+) in \d+ resource instances`)
	remainingResource  = regexp.MustCompile(`(\S+) has \d+ resource instances`)
)

// Remaining is what the conditions of a terminating namespace name.
type Remaining struct {
	Resources, Finalizers []string
	// Known is false until the namespace controller has gone through the namespace once.
	Known bool
}

// Remaining reads a namespace live.
func (c *Clients) Remaining(ctx context.Context, name string) (Remaining, error) {
	namespace, err := c.Kube.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return Remaining{}, fmt.Errorf("reading namespace %s: %w", name, err)
	}
	return Remaining{
		Resources:  namesInCondition(namespace, corev1.NamespaceContentRemaining, remainingResource),
		Finalizers: namesInCondition(namespace, corev1.NamespaceFinalizersRemaining, remainingFinalizer),
		Known:      len(namespace.Status.Conditions) > 0,
	}, nil
}

func namesInCondition(
	namespace *corev1.Namespace, kind corev1.NamespaceConditionType, pattern *regexp.Regexp,
) []string {
	var names []string
	for _, condition := range namespace.Status.Conditions {
		if condition.Type == kind && condition.Status == corev1.ConditionTrue {
			for _, match := range pattern.FindAllStringSubmatch(condition.Message, -1) {
				names = append(names, strings.TrimSuffix(match[1], ".")) // The core group has no name.
			}
		}
	}
	return names
}
