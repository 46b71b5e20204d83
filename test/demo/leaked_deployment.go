package main

import (
	"slices"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

type leakedDeployment struct {
	operator  *harness.Operator
	memcached *harness.Kind
}

func (leakedDeployment) introduce() (title, background string) {
	return "The leaked Deployment", `A Memcached operator uses no finalizer. It gives its Deployment an owner reference
with the right name and UID, but with apiVersion v1. Kubernetes cannot follow that.`
}

func (l leakedDeployment) play(s shell, namespace string) (cache, deployment *harness.Object) {
	s.say("The operator creates the Deployment for Memcached %s/cache.", namespace)
	cache = s.Create(l.memcached.New(namespace, "cache"))
	deployment = l.operator.Create(harness.Deployment(namespace, "cache", harness.MisownedBy(cache)))
	s.kubectl("-n", namespace, "get", "memcached/cache", "-o", "jsonpath=finalizers: {.metadata.finalizers}")
	s.kubectl("-n", namespace, "get", "deploy/cache", "-o", "jsonpath={..ownerReferences[0].apiVersion}")
	s.kubectl("-n", namespace, "delete", "memcached", "cache")
	return cache, deployment
}

func (l leakedDeployment) without(s shell) {
	namespace := s.PlainNamespace("shop")
	_, deployment := l.play(s, namespace)
	s.stays(deployment)
	s.say("%s later the Deployment is still there, and it always will be.", longEnough)
	s.kubectl("-n", namespace, "get", "deployments")
}

func (l leakedDeployment) with(s shell) {
	s.optIn(l.memcached)
	namespace := s.optedInNamespace("shop2", l.memcached)
	start := time.Now()
	cache, deployment := l.play(s, namespace)
	held := slices.Contains(cache.GetFinalizers(), v1alpha1.Finalizer)
	s.expect(held, "the owner got Sexton's finalizer at create time")
	s.expect(harness.References(deployment, cache), "the reference was repaired at create time")
	s.AwaitGone(cache, deployment)
	s.say("The operator uses no finalizer, so the Memcached got Sexton's as it was created.")
	s.say("Sexton also repaired the reference as the Deployment was created.")
	s.say("Both objects were gone in %s.", since(start))
	s.kubectl("-n", namespace, "get", "deployments")
}
