package harness

import (
	"path"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"sexton.dev/sexton/api/v1alpha1"
)

// Object is an object of any kind, since Sexton looks only at metadata.
type Object = unstructured.Unstructured

// Edit changes an object, when it is built or in [Client.Update].
type Edit func(*Object)

// Build makes an object from a typed one. It panics on a type that is not built in.
func Build(typed client.Object, namespace, name string, edits ...Edit) *Object {
	gvk, err := apiutil.GVKForObject(typed, scheme)
	utilruntime.Must(err)
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	utilruntime.Must(err)
	object := &Object{Object: content}
	object.SetGroupVersionKind(gvk)
	object.SetNamespace(namespace)
	object.SetName(name)
	return edited(object, edits)
}

func edited(object *Object, edits []Edit) *Object {
	for _, edit := range edits {
		edit(object)
	}
	return object
}

// Namespace builds one, or names one for Get, Delete and the like.
func Namespace(name string, edits ...Edit) *Object {
	return Build(&corev1.Namespace{}, "", name, edits...)
}

// ConfigMap builds one with some data, without which it would have no field manager.
func ConfigMap(namespace, name string, edits ...Edit) *Object {
	return Build(&corev1.ConfigMap{Data: map[string]string{"key": "value"}}, namespace, name, edits...)
}

// Secret builds one with a password.
func Secret(namespace, name string, edits ...Edit) *Object {
	return Build(&corev1.Secret{StringData: map[string]string{"password": "swordfish"}}, namespace, name, edits...)
}

// Service builds a headless one.
func Service(namespace, name string, edits ...Edit) *Object {
	return Build(&corev1.Service{Spec: corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone}}, namespace, name, edits...)
}

// Claim builds a PersistentVolumeClaim.
func Claim(namespace, name string, edits ...Edit) *Object {
	return Build(&corev1.PersistentVolumeClaim{Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources: corev1.VolumeResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
		},
	}}, namespace, name, edits...)
}

// Deployment builds one that has no labels of its own.
func Deployment(namespace, name string, edits ...Edit) *Object {
	selector, template := pods(name)
	return Build(&appsv1.Deployment{
		Spec: appsv1.DeploymentSpec{Selector: selector, Template: template},
	}, namespace, name, edits...)
}

// StatefulSet builds one that has no labels of its own.
func StatefulSet(namespace, name string, edits ...Edit) *Object {
	selector, template := pods(name)
	return Build(&appsv1.StatefulSet{
		Spec: appsv1.StatefulSetSpec{Selector: selector, Template: template},
	}, namespace, name, edits...)
}

func pods(name string) (*metav1.LabelSelector, corev1.PodTemplateSpec) {
	labels := map[string]string{"app": strings.TrimRight(name[:min(len(name), 63)], "-.")}
	return &metav1.LabelSelector{MatchLabels: labels}, corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: labels},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "never-pulled"}}},
	}
}

// Label sets a label, or with an empty value removes it.
func Label(key, value string) Edit {
	return func(o *Object) { o.SetLabels(withEntry(o.GetLabels(), key, value)) }
}

// Annotation sets an annotation, or with an empty value removes it.
func Annotation(key, value string) Edit {
	return func(o *Object) { o.SetAnnotations(withEntry(o.GetAnnotations(), key, value)) }
}

func withEntry(entries map[string]string, key, value string) map[string]string {
	if entries == nil {
		entries = map[string]string{}
	}
	entries[key] = value
	if value == "" {
		delete(entries, key)
	}
	return entries
}

// Finalizer adds a finalizer.
func Finalizer(name string) Edit {
	return func(o *Object) { controllerutil.AddFinalizer(o, name) }
}

// Field sets a JSON value at a path such as "spec.serviceName".
func Field(path string, value any) Edit {
	return func(o *Object) {
		utilruntime.Must(unstructured.SetNestedField(o.Object, value, strings.Split(path, ".")...))
	}
}

// ReferenceTo is a correct owner reference, without controller or blockOwnerDeletion.
func ReferenceTo(owner *Object) metav1.OwnerReference {
	return metav1.OwnerReference{
		APIVersion: owner.GetAPIVersion(),
		Kind:       owner.GetKind(),
		Name:       owner.GetName(),
		UID:        owner.GetUID(),
	}
}

// Reference adds an owner reference as given.
func Reference(reference metav1.OwnerReference) Edit {
	return func(o *Object) { o.SetOwnerReferences(append(o.GetOwnerReferences(), reference)) }
}

// OwnedBy adds a correct reference to owner.
func OwnedBy(owner *Object) Edit {
	return Reference(ReferenceTo(owner))
}

// MisownedBy adds a reference with the right UID but apiVersion v1, which Kubernetes never collects.
func MisownedBy(owner *Object) Edit {
	reference := ReferenceTo(owner)
	reference.APIVersion = "v1"
	return Reference(reference)
}

// NamesOwner sets the annotation sexton.dev/owner.
func NamesOwner(owner *Object) Edit {
	return Annotation(v1alpha1.OwnerKey, path.Join(groupKind(owner), owner.GetNamespace(), owner.GetName()))
}

// SDKOwner sets the annotations with which operator-sdk tracks a dependent.
func SDKOwner(owner *Object) Edit {
	return func(o *Object) {
		Annotation("operator-sdk/primary-resource", owner.GetNamespace()+"/"+owner.GetName())(o)
		Annotation("operator-sdk/primary-resource-type", groupKind(owner))(o)
	}
}

func groupKind(object *Object) string {
	return object.GroupVersionKind().GroupKind().String()
}

// Describe names an object in a message.
func Describe(object *Object) string {
	return object.GetKind() + " " + path.Join(object.GetNamespace(), object.GetName())
}

// Held tells whether the object has Sexton's finalizer.
func Held(object *Object) bool {
	return controllerutil.ContainsFinalizer(object, v1alpha1.Finalizer)
}

// Terminating tells whether the object's deletion has begun.
func Terminating(object *Object) bool {
	return object.GetDeletionTimestamp() != nil
}

// References tells whether the object has a correct reference to owner.
func References(object, owner *Object) bool {
	return slices.ContainsFunc(object.GetOwnerReferences(), func(reference metav1.OwnerReference) bool {
		reference.Controller, reference.BlockOwnerDeletion = nil, nil
		return reference == ReferenceTo(owner)
	})
}

// Linked tells whether the object has Sexton's link label for owner.
func Linked(object, owner *Object) bool {
	for key, value := range object.GetLabels() {
		if strings.HasPrefix(key, v1alpha1.OwnerUIDKey) && types.UID(value) == owner.GetUID() {
			return true
		}
	}
	return false
}
