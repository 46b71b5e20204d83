package kube

import (
	"context"
	"fmt"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
)

// Allowed asks the API server whether a user may do what the question's attributes describe.
func Allowed(ctx context.Context, kube kubernetes.Interface, user authenticationv1.UserInfo, question authorizationv1.SubjectAccessReviewSpec) (bool, error) {
	question.User, question.UID, question.Groups = user.Username, user.UID, user.Groups
	question.Extra = map[string]authorizationv1.ExtraValue{}
	for key, values := range user.Extra {
		question.Extra[key] = authorizationv1.ExtraValue(values)
	}
	review, err := kube.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: question}, metav1.CreateOptions{})
	return err == nil && review.Status.Allowed, err
}

// May asks whether a user may use a verb on an object, or on all objects if name is empty.
func (c *Clients) May(ctx context.Context, user authenticationv1.UserInfo, verb string, resource schema.GroupResource, namespace, name string) (bool, error) {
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
