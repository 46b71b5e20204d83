package gather

import (
	"context"
	"fmt"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/explain"
	"sexton.dev/sexton/internal/record"
)

// Restore gathers what a restore rests on, and refuses one that has no kind or no manifest to go by.
func (s *Session) Restore(ctx context.Context, leak *explain.Leak, assignments []explain.Assignment) (*explain.Restore, error) {
	if err := leak.Check(); err != nil {
		return nil, err
	}
	id := leak.Spec.Owner
	resource, err := s.served(id.APIVersion, id.Kind)
	if err != nil {
		return nil, err
	} else if resource == nil {
		return nil, explain.Refuse(leak.Again(), "the cluster does not serve %s %s. Install the operator with its CRD %s, and then:", id.APIVersion, id.Kind, leak.Spec.CRD)
	}
	r := &explain.Restore{Background: s.Background(), Leak: leak, Owner: &object.Meta{Resource: resource, Namespace: id.Namespace, Name: id.Name}}
	if !strings.HasPrefix(leak.Name, r.Owner.RecordStem()) {
		return nil, fmt.Errorf("record %s does not have the name that Sexton gave it", leak.Name)
	}
	if leak.Namesake, err = s.get(ctx, resource, id.Namespace, id.Name); err != nil {
		return nil, err
	}
	if err := s.readManifest(ctx, r); err != nil {
		return nil, err
	}
	if err := r.Prepare(assignments); err != nil {
		return nil, err
	}
	return r, s.FindOperator(ctx, r)
}

func (s *Session) readManifest(ctx context.Context, r *explain.Restore) error {
	if r.Spec.Manifest != nil {
		r.Recorded = r.Inline()
		return nil
	}
	at := r.Secret
	secret, err := s.Clients.Kube.CoreV1().Secrets(at.Namespace).Get(ctx, at.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		r.ManifestMissing = true
		return r.Check()
	}
	if err == nil {
		r.Recorded, err = record.ManifestIn(secret, r.Cleanup)
	}
	if err != nil {
		return fmt.Errorf("reading the manifest in Secret %s/%s: %w", at.Namespace, at.Name, err)
	}
	return nil
}

// TryRestore finds out, without changing anything, what would stop a restore at its start or halfway.
// It returns the content of the owner, if an earlier run has created it.
func (s *Session) TryRestore(ctx context.Context, r *explain.Restore) (*unstructured.Unstructured, error) {
	if err := s.findWebhooks(ctx, r); err != nil {
		return nil, err
	}
	if err := r.Ready(); err != nil {
		return nil, err
	}
	if err := s.mayRestore(ctx, r); err != nil {
		return nil, err
	}
	owners := s.Clients.Dynamic.Resource(r.Owner.Resource.GVR()).Namespace(r.Owner.Namespace)
	switch taken := r.Namesake; {
	// One that is deleted and has no operator's finalizer is on its way out, perhaps after a failed restore.
	case r.Alive(), r.Restored() != nil && len(config.OperatorFinalizers(taken)) > 0:
		return owners.Get(ctx, r.Owner.Name, metav1.GetOptions{})
	case taken != nil && taken.Terminating():
		return nil, explain.Refuse(taken.Command("sexton why"), "the name is taken: %s is still being deleted. To see what holds it:", taken)
	case taken != nil:
		return nil, explain.Refuse(object.Kubectl("sexton", "resolve", r.Name),
			"the name is taken by a new %s, which may be using what the old one left. Restore after it has gone, or clean up by hand and then:", taken)
	}
	if err := s.checkNamespace(ctx, r.Owner.Namespace); err != nil {
		return nil, err
	}
	// No exemption applies to a dry run, so behind the operator's dead webhook only the create itself can tell.
	_, err := owners.Create(ctx, r.Manifest, metav1.CreateOptions{DryRun: dryRun})
	if err != nil && len(r.Passable(s.Reader.Diagnoser.Diagnose(ctx, err, "create", r.Owner).Webhooks)) == 0 {
		return nil, fmt.Errorf("%s cannot be created, so nothing was changed: %s", r.Owner, r.Quote(err.Error()))
	}
	return nil, nil // There is no such owner yet.
}

func (s *Session) checkNamespace(ctx context.Context, name string) error {
	if name == "" {
		return nil
	}
	namespace, err := s.Clients.Objects(kube.Namespaces, "").Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return explain.Refuse(object.Kubectl("create", "namespace", name), "namespace %s does not exist. Create it, with any Secret that the clean-up reads:", name)
	case err == nil && namespace.DeletionTimestamp != nil:
		return explain.Refuse(object.Kubectl("sexton", "why", "namespace/"+name), "namespace %s is being deleted. Create it again once it has gone. To see what holds it:", name)
	}
	return nil // For whoever may not read it, the dry run tells.
}

// mayRestore asks for the rights that come after the create, since the lack of one would leave the owner alive.
func (s *Session) mayRestore(ctx context.Context, r *explain.Restore) error {
	owner, records := r.Owner.Resource, kube.Records
	rights := []authorizationv1.ResourceAttributes{
		{Verb: "patch", Group: owner.Group, Resource: owner.Plural, Subresource: "status", Namespace: r.Owner.Namespace, Name: r.Owner.Name},
		{Verb: "patch", Group: owner.Group, Resource: owner.Plural, Namespace: r.Owner.Namespace, Name: r.Owner.Name},
		{Verb: "delete", Group: owner.Group, Resource: owner.Plural, Namespace: r.Owner.Namespace, Name: r.Owner.Name},
		{Verb: "patch", Group: records.Group, Resource: records.Plural, Name: r.Name},
	}
	patching := func(resource *object.Resource, namespace, name string) {
		rights = append(rights, authorizationv1.ResourceAttributes{
			Verb: "patch", Group: resource.Group, Resource: resource.Plural, Namespace: namespace, Name: name,
		})
	}
	for _, w := range r.Workloads {
		if w.Wanted() > 0 {
			patching(w.Resource, w.Namespace, w.Name)
		}
	}
	for _, w := range r.Webhooks {
		patching(w.Configuration, "", w.Object)
	}
	for _, right := range rights {
		review, err := s.Clients.Kube.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx,
			&authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &right}}, metav1.CreateOptions{})
		if err != nil {
			return fmt.Errorf("asking for your rights: %w", err)
		}
		if !review.Status.Allowed {
			return fmt.Errorf("%s may not %s %s, so nothing was changed", s.User, right.Verb, strings.TrimSuffix(right.Resource+"/"+right.Subresource, "/"))
		}
	}
	// So would a Cleanup CRD from an earlier version.
	trial := kube.StrictPatch
	trial.DryRun = dryRun
	_, err := s.Clients.Records.Patch(ctx, r.Name, types.MergePatchType, []byte(`{"status":{"restoration":{"uid":"a","by":"a","at":"2000-01-01T00:00:00Z"}}}`), trial)
	if err != nil {
		return fmt.Errorf("the record cannot take note of a restore, so nothing was changed; is Sexton's CRD up to date? %w", err)
	}
	return nil
}
