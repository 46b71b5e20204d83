// Package kube talks to the API server: the clients, every guarded write, and Events.
package kube

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// Resources that Sexton itself uses.
var (
	Namespaces = &object.Resource{Version: "v1", Plural: "namespaces", Kind: "Namespace"}
	Secrets    = &object.Resource{Version: "v1", Plural: "secrets", Kind: "Secret", Namespaced: true}
	Pods       = &object.Resource{Version: "v1", Plural: "pods", Kind: "Pod", Namespaced: true}
	PVCs       = &object.Resource{
		Version: "v1", Plural: "persistentvolumeclaims", Kind: "PersistentVolumeClaim", Namespaced: true,
	}
	Leases = &object.Resource{
		Group: "coordination.k8s.io", Version: "v1", Plural: "leases", Kind: "Lease", Namespaced: true,
	}
	CRDs = &object.Resource{
		Group: "apiextensions.k8s.io", Version: "v1",
		Plural: "customresourcedefinitions", Kind: "CustomResourceDefinition",
	}
	ClusterRoles = &object.Resource{
		Group: "rbac.authorization.k8s.io", Version: "v1", Plural: "clusterroles", Kind: "ClusterRole",
	}
	Records = &object.Resource{
		Group: v1alpha1.GroupVersion.Group, Version: v1alpha1.GroupVersion.Version, Plural: "cleanups", Kind: "Cleanup",
	}

	MutatingWebhooks   = webhookConfigurations("mutatingwebhookconfigurations", "MutatingWebhookConfiguration")
	ValidatingWebhooks = webhookConfigurations("validatingwebhookconfigurations", "ValidatingWebhookConfiguration")
)

func webhookConfigurations(plural, kind string) *object.Resource {
	return &object.Resource{Group: "admissionregistration.k8s.io", Version: "v1", Plural: plural, Kind: kind}
}

// CRDOf identifies a kind's CRD.
func CRDOf(p *config.Policy) *object.Meta {
	return &object.Meta{Resource: CRDs, Name: p.Name(), UID: p.UID}
}

// Clients share one connection and, if the configuration sets one, one rate limit.
type Clients struct {
	Kube        kubernetes.Interface
	Metadata    metadata.Interface
	Dynamic     dynamic.Interface
	Definitions apiextensions.CustomResourceDefinitionInterface
	Records     RecordClient
}

// New makes the clients. It does not contact the cluster.
func New(config *rest.Config) (*Clients, error) {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return sizeLimiter{next} })
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("reading the cluster's credentials: %w", err)
	}
	binary := rest.CopyConfig(config)
	binary.ContentType = runtime.ContentTypeProtobuf
	binary.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON

	c := &Clients{}
	c.Kube, err = kubernetes.NewForConfigAndClient(binary, httpClient)
	if err != nil {
		return nil, err
	}
	c.Metadata, err = metadata.NewForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	c.Dynamic, err = dynamic.NewForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	extensions, err := apiextensions.NewForConfigAndClient(binary, httpClient)
	if err != nil {
		return nil, err
	}
	c.Definitions = extensions.CustomResourceDefinitions()
	c.Records = RecordClient{c.Dynamic.Resource(Records.GVR())}
	return c, nil
}

// Objects addresses the metadata of a resource in one namespace, or in all if it is empty.
func (c *Clients) Objects(resource *object.Resource, namespace string) metadata.ResourceInterface {
	if !resource.Namespaced {
		namespace = ""
	}
	return c.Metadata.Resource(resource.GVR()).Namespace(namespace)
}

// Whole reads an object with its content.
func (c *Clients) Whole(ctx context.Context, m *object.Meta) (*unstructured.Unstructured, error) {
	return c.Dynamic.Resource(m.Resource.GVR()).Namespace(m.Namespace).Get(ctx, m.Name, metav1.GetOptions{})
}

// Username asks the API server whom the clients speak for.
func (c *Clients) Username(ctx context.Context) (string, error) {
	reviews := c.Kube.AuthenticationV1().SelfSubjectReviews()
	review, err := reviews.Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("asking the API server who this is: %w", err)
	}
	return review.Status.UserInfo.Username, nil
}

// Allowed asks the API server whether a user may do what the question's attributes describe.
func Allowed(
	ctx context.Context, kube kubernetes.Interface, user authenticationv1.UserInfo,
	question authorizationv1.SubjectAccessReviewSpec,
) (bool, error) {
	question.User = user.Username
	question.UID = user.UID
	question.Groups = user.Groups
	question.Extra = map[string]authorizationv1.ExtraValue{}
	for key, values := range user.Extra {
		question.Extra[key] = authorizationv1.ExtraValue(values)
	}
	review := &authorizationv1.SubjectAccessReview{Spec: question}
	review, err := kube.AuthorizationV1().SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
	return err == nil && review.Status.Allowed, err
}

// May asks whether a user may use a verb on an object, or on all objects if name is empty.
func (c *Clients) May(
	ctx context.Context, user authenticationv1.UserInfo, verb string, resource schema.GroupResource,
	namespace, name string,
) (bool, error) {
	if slices.Contains(user.Groups, "system:masters") {
		return true, nil // The API server does not ask its authorizers either.
	}
	allowed, err := Allowed(ctx, c.Kube, user, authorizationv1.SubjectAccessReviewSpec{
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: verb, Group: resource.Group, Resource: resource.Resource, Namespace: namespace, Name: name,
		},
	})
	if err != nil {
		return false, fmt.Errorf("asking whether %s may %s %s: %w", user.Username, verb, resource, err)
	}
	return allowed, nil
}
