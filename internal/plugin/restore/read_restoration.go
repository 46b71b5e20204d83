package restore

import (
	"context"
	"fmt"
	"path"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/leaks"
	"sexton.dev/sexton/internal/record"
)

var dryRun = []string{metav1.DryRunAll}

// read finds what the restore rests on, and refuses one that has no kind or no manifest to go by.
func (r *restorer) read(ctx context.Context, assignments []assignment) error {
	if err := r.CheckRestorable(); err != nil {
		return err
	}
	ref := r.Spec.Owner
	resource, err := r.session.ServedResource(ref.APIVersion, ref.Kind)
	if err != nil {
		return err
	}
	if resource == nil {
		return leaks.Refusef(r.restoreCommand(),
			"the cluster does not serve %s %s. Install the operator with its CRD %s, and then:",
			ref.APIVersion, ref.Kind, r.Spec.CRD)
	}
	r.owner = &object.Meta{Resource: resource, Namespace: ref.Namespace, Name: ref.Name}
	if !strings.HasPrefix(r.Name, r.owner.RecordStem()) {
		return fmt.Errorf("record %s does not have the name that Sexton gave it", r.Name)
	}
	if err := r.readNamesake(ctx); err != nil {
		return err
	}
	if err := r.readManifest(ctx); err != nil {
		return err
	}
	if err := r.prepareManifest(assignments); err != nil {
		return err
	}
	return r.findOperator(ctx)
}

func (r *restorer) readNamesake(ctx context.Context) (err error) {
	r.Namesake, err = r.session.Get(ctx, r.owner.Resource, r.owner.Namespace, r.owner.Name)
	return err
}

func (r *restorer) readManifest(ctx context.Context) error {
	if r.Spec.Manifest != nil {
		r.recorded = r.InlineManifest()
		return nil
	}
	secrets := r.session.Clients.Kube.CoreV1().Secrets(r.Secret.Namespace)
	secret, err := secrets.Get(ctx, r.Secret.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		r.ManifestMissing = true
		return r.CheckRestorable()
	}
	if err == nil {
		r.recorded, err = record.ManifestIn(secret, r.Cleanup)
	}
	if err != nil {
		return fmt.Errorf("reading the manifest in Secret %s/%s: %w", r.Secret.Namespace, r.Secret.Name, err)
	}
	return nil
}

// check finds out, without changing anything, what would stop the restore at its start or halfway. It returns the
// owner, if an earlier run has created it.
func (r *restorer) check(ctx context.Context) (existing *unstructured.Unstructured, err error) {
	webhooks, err := r.operatorWebhooks(ctx)
	if err != nil {
		return nil, err
	}
	if err := r.checkSafe(); err != nil {
		return nil, err
	}
	if err := r.allowBypass(webhooks); err != nil {
		return nil, err
	}
	if err := r.checkRights(ctx); err != nil {
		return nil, err
	}
	if err := r.checkRecordCRD(ctx); err != nil {
		return nil, err
	}

	taken := r.Namesake
	// A restored owner that is deleted and has no operator's finalizer is on its way out, perhaps after a failure.
	resumable := r.Alive() || r.Restored() != nil && len(config.OperatorFinalizers(taken)) > 0
	switch {
	case resumable:
		return r.session.Clients.Whole(ctx, r.owner)
	case taken == nil:
		return nil, r.checkCreate(ctx)
	case taken.Terminating():
		return nil, leaks.Refusef(taken.Command("sexton why"),
			"the name is taken: %s is still being deleted. To see what holds it:", taken)
	}
	return nil, leaks.Refusef(r.ResolveCommand(), "the name is taken by a new %s, which may be using what the old "+
		"one left. Restore after it has gone, or clean up by hand and then:", taken)
}

func (r *restorer) checkCreate(ctx context.Context) error {
	if err := r.checkNamespace(ctx); err != nil {
		return err
	}
	owners := r.session.Clients.Dynamic.Resource(r.owner.Resource.GVR()).Namespace(r.owner.Namespace)
	_, err := owners.Create(ctx, r.manifest, metav1.CreateOptions{DryRun: dryRun})
	if err == nil {
		return nil
	}
	// No exemption applies to a dry run, so behind the operator's dead webhook only the create itself can tell.
	dead := r.session.Reader.Diagnoser.Diagnose(ctx, err, "create", r.owner).Webhooks
	if len(r.bypassable(dead)) > 0 {
		return nil
	}
	return fmt.Errorf("%s cannot be created, so nothing was changed: %s", r.owner, r.quote(err.Error()))
}

func (r *restorer) checkNamespace(ctx context.Context) error {
	name := r.owner.Namespace
	if name == "" {
		return nil
	}
	namespace, err := r.session.Clients.Objects(kube.Namespaces, "").Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return leaks.Refusef(object.Kubectl("create", "namespace", name),
			"namespace %s does not exist. Create it, with any Secret that the clean-up reads:", name)
	case err == nil && namespace.DeletionTimestamp != nil:
		return leaks.Refusef(object.Kubectl("sexton", "why", "namespace/"+name),
			"namespace %s is being deleted. Create it again once it has gone. To see what holds it:", name)
	}
	return nil // For whoever may not read the namespace, the dry run tells.
}

// checkRights asks for the rights that come after the create, since the lack of one would leave the owner alive.
func (r *restorer) checkRights(ctx context.Context) error {
	for _, right := range r.neededRights() {
		allowed, err := r.session.UserMay(ctx, right)
		if err != nil {
			return err
		}
		if !allowed {
			resource := path.Join(right.Resource, right.Subresource)
			return fmt.Errorf("%s may not %s %s, so nothing was changed", r.session.User, right.Verb, resource)
		}
	}
	return nil
}

func (r *restorer) neededRights() []*authorizationv1.ResourceAttributes {
	to := func(verb string, m *object.Meta) *authorizationv1.ResourceAttributes {
		return &authorizationv1.ResourceAttributes{
			Verb:      verb,
			Group:     m.Resource.Group,
			Resource:  m.Resource.Plural,
			Namespace: m.Namespace,
			Name:      m.Name,
		}
	}
	patchStatus := to("patch", r.owner)
	patchStatus.Subresource = "status"
	rights := []*authorizationv1.ResourceAttributes{
		patchStatus,
		to("patch", r.owner),
		to("delete", r.owner),
		to("patch", &object.Meta{Resource: kube.Records, Name: r.Name}),
	}
	for _, w := range r.workloads {
		if w.Wanted() > 0 {
			rights = append(rights, to("patch", w.Meta))
		}
	}
	for _, w := range r.webhooks {
		rights = append(rights, to("patch", &object.Meta{Resource: w.Configuration, Name: w.Object}))
	}
	return rights
}

// checkRecordCRD refuses a Cleanup CRD from an earlier version, which could not take note of the restore.
func (r *restorer) checkRecordCRD(ctx context.Context) error {
	const patch = `{"status":{"restoration":{"uid":"a","by":"a","at":"2000-01-01T00:00:00Z"}}}`
	trial := kube.StrictPatch
	trial.DryRun = dryRun
	if _, err := r.session.Clients.Records.Patch(ctx, r.Name, types.MergePatchType, []byte(patch), trial); err != nil {
		return fmt.Errorf("the record cannot take note of a restore, so nothing was changed; "+
			"is Sexton's CRD up to date? %w", err)
	}
	return nil
}

// awaitGone follows the restored owner until it has gone or ctx ends. It returns the owner as it was last seen.
func (r *restorer) awaitGone(ctx context.Context) (*object.Meta, error) {
	last := r.Restored()
	source := kube.SourceOf(r.session.Clients.Objects(last.Resource, last.Namespace), kube.Named(last.Name))
	// observe keeps an object as the last one seen, unless it is only a namesake.
	observe := func(obj runtime.Object) (isOwner bool) {
		m := config.Trim(last.Resource, kube.MetadataOf(obj))
		if m.UID == last.UID {
			last = m
		}
		return m.UID == last.UID
	}
	for {
		exists := false
		resourceVersion, err := source.Each(ctx, func(obj runtime.Object) error {
			exists = observe(obj)
			return nil
		})
		if err != nil || !exists {
			return last, err
		}
		changes, err := source.Watch(ctx, resourceVersion, time.Minute)
		if err != nil {
			return last, err
		}
		// However the watch ends, the next list tells whether the owner has gone.
		for change := range changes.ResultChan() {
			if change.Type == watch.Error {
				break
			}
			if change.Type != watch.Bookmark && observe(change.Object) && change.Type == watch.Deleted {
				break
			}
		}
		changes.Stop()
	}
}
