package config

import (
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/authentication/user"
)

// Collectors are the users as which Kubernetes' garbage collector runs. It shares the second with other controllers.
var Collectors = []string{"system:serviceaccount:kube-system:generic-garbage-collector", "system:kube-controller-manager"}

// MayBeCollector reports whether a user may be the garbage collector. Some clusters run it as an administrator.
func MayBeCollector(username string, groups []string) bool {
	return slices.Contains(Collectors, username) || slices.Contains(groups, user.SystemPrivilegedGroup)
}

// OperatorManager reports whether a field manager could be an operator's.
func OperatorManager(name string) bool { return !matchAny(toolManagers, name) }

// SharedManager reports whether many programs write under a field manager's
// name, so that it does not show which of them did.
func SharedManager(name string) bool { return matchAny(sharedManagers, strings.ToLower(name)) }

// SharedFinalizer reports whether a framework gives a finalizer's name to all its operators.
func SharedFinalizer(name string) bool { return slices.Contains(sharedFinalizers, name) }

// PolicyEngine reports whether any of a webhook's names (its own, its
// configuration's, its Service's) is that of Kyverno, Gatekeeper or Kubewarden.
func PolicyEngine(names ...string) bool { //nolint:revive // A policy engine is a kind of product, not the engine of this package.
	return slices.ContainsFunc(names, func(name string) bool { return matchAny(policyEngines, strings.ToLower(name)) })
}
