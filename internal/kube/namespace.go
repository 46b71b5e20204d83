package kube

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The namespace controller says what remains only in words.
var (
	remainingFinalizer = regexp.MustCompile(`(\S+) in \d+ resource instances`)
	remainingResource  = regexp.MustCompile(`(\S+) has \d+ resource instances`)
)

// Remaining is what the conditions of a terminating namespace name.
type Remaining struct{ Resources, Finalizers []string }

// Remaining reads a namespace live.
func (c *Clients) Remaining(ctx context.Context, name string) (Remaining, error) {
	namespace, err := c.Kube.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return Remaining{}, fmt.Errorf("reading namespace %s: %w", name, err)
	}
	return Remaining{
		Resources:  named(namespace, corev1.NamespaceContentRemaining, remainingResource),
		Finalizers: named(namespace, corev1.NamespaceFinalizersRemaining, remainingFinalizer),
	}, nil
}

func named(namespace *corev1.Namespace, kind corev1.NamespaceConditionType, pattern *regexp.Regexp) (names []string) {
	for _, condition := range namespace.Status.Conditions {
		if condition.Type == kind && condition.Status == corev1.ConditionTrue {
			for _, match := range pattern.FindAllStringSubmatch(condition.Message, -1) {
				names = append(names, strings.TrimSuffix(match[1], ".")) // The core group has no name.
			}
		}
	}
	return names
}
