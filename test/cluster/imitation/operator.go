package main

import (
	"context"
	"log"
	"os"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

const finalizer = "cache.example.com/cleanup"

func operate(ctx context.Context, config *rest.Config, group string, cleanupTime time.Duration) error {
	api, err := client.New(config, client.Options{})
	if err != nil {
		return err
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		var caches unstructured.UnstructuredList
		caches.SetGroupVersionKind(schema.GroupVersionKind{Group: group, Version: "v1", Kind: "Memcached"})
		if err := api.List(ctx, &caches); err != nil {
			log.Print(err)
		}
		for _, cache := range caches.Items {
			if err := reconcile(ctx, api, &cache, cleanupTime); err != nil {
				log.Print(err)
			}
		}
	}, 500*time.Millisecond)
	return nil
}

func reconcile(
	ctx context.Context, api client.Client, cache *unstructured.Unstructured, cleanupTime time.Duration,
) error {
	if deleted := cache.GetDeletionTimestamp(); deleted != nil {
		if time.Since(deleted.Time) >= cleanupTime && controllerutil.RemoveFinalizer(cache, finalizer) {
			return api.Update(ctx, cache)
		}
		return nil
	}
	if !controllerutil.AddFinalizer(cache, finalizer) {
		return nil
	}
	if err := api.Create(ctx, deploymentOf(cache)); client.IgnoreAlreadyExists(err) != nil {
		return err
	}
	return api.Update(ctx, cache)
}

func deploymentOf(cache *unstructured.Unstructured) *appsv1.Deployment {
	labels := map[string]string{"memcached": cache.GetName()}
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: cache.GetNamespace(),
			Name:      cache.GetName(),
			// With this apiVersion, Kubernetes never collects the Deployment.
			OwnerReferences: []metav1.OwnerReference{
				{APIVersion: "v1", Kind: cache.GetKind(), Name: cache.GetName(), UID: cache.GetUID()},
			},
		},
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec: corev1.PodSpec{Containers: []corev1.Container{{
					Name:            "memcached",
					Image:           os.Getenv("IMAGE"),
					ImagePullPolicy: corev1.PullIfNotPresent,
					Args:            []string{"memcached"},
				}}},
			},
		},
	}
}
