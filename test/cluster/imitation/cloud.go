package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

// serveCloud creates (PUT) and deletes databases for whoever has the password. Its log is its ledger.
func serveCloud(ctx context.Context, password string) error {
	server := &http.Server{Addr: ":8080", Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, given, _ := r.BasicAuth(); given != password {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		fmt.Println(r.Method, r.URL.Path)
	})}
	context.AfterFunc(ctx, func() { server.Close() })
	return server.ListenAndServe()
}

// A cloudOperator keeps a database in the cloud for each Memcached of one namespace.
type cloudOperator struct {
	api client.Client
	url string
}

func operateCloud(ctx context.Context, config *rest.Config, group, namespace, url string) error {
	config.QPS = -1
	api, err := client.New(config, client.Options{})
	if err != nil {
		return err
	}
	o := cloudOperator{api, url}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		var owners unstructured.UnstructuredList
		owners.SetGroupVersionKind(schema.GroupVersionKind{Group: group, Version: "v1", Kind: "Memcached"})
		if err := api.List(ctx, &owners, client.InNamespace(namespace)); err != nil {
			log.Print(err)
		}
		for _, owner := range owners.Items {
			if err := o.reconcile(ctx, &owner); err != nil {
				log.Print(err)
			}
		}
	}, 500*time.Millisecond)
	return nil
}

func (o cloudOperator) reconcile(ctx context.Context, owner *unstructured.Unstructured) error {
	// It is slow enough that it cannot win by being quick.
	const cleanupTime = 3 * time.Second
	var method string
	switch deleted := owner.GetDeletionTimestamp(); {
	case deleted == nil && controllerutil.AddFinalizer(owner, finalizer):
		method = http.MethodPut
	case deleted != nil && time.Since(deleted.Time) >= cleanupTime && controllerutil.RemoveFinalizer(owner, finalizer):
		method = http.MethodDelete
	default:
		return nil
	}
	if err := o.call(ctx, method, owner); err != nil {
		return err
	}
	return o.api.Update(ctx, owner)
}

// call reads the credentials each time.
func (o cloudOperator) call(ctx context.Context, method string, owner *unstructured.Unstructured) error {
	name, _, _ := unstructured.NestedString(owner.Object, "spec", "credentials", "name")
	var credentials corev1.Secret
	if err := o.api.Get(ctx, client.ObjectKey{Namespace: owner.GetNamespace(), Name: name}, &credentials); err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, method, o.url+"/"+owner.GetNamespace()+"/"+owner.GetName(), nil)
	if err != nil {
		return err
	}
	request.SetBasicAuth("operator", string(credentials.Data["password"]))
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the cloud answers %s", response.Status)
	}
	return nil
}
