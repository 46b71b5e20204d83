package record

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
)

var (
	// ErrOwnerGone says that an owner went before its manifest could be read.
	ErrOwnerGone = errors.New("it has gone")
	// ErrManifestTooLarge says that a manifest does not fit a Secret.
	ErrManifestTooLarge = errors.New("even compressed it is larger than the 1 MiB that a Secret holds")
)

// Storage takes records and manifests: the cluster, or a file.
type Storage interface {
	// Store writes a record over previous, or creates it if that is nil, and returns it as stored.
	// A record keeps the identifiers that it had unless its owner was read, and the manifest unless it names one.
	Store(ctx context.Context, record, previous *v1alpha1.Cleanup) (*v1alpha1.Cleanup, error)
	// StoreManifest creates or replaces the Secret of a record.
	StoreManifest(ctx context.Context, secret *corev1.Secret) error
}

// Client reads and writes the records in the cluster.
type Client struct {
	clients *kube.Clients
}

// NewClient makes a Client.
func NewClient(clients *kube.Clients) *Client { return &Client{clients: clients} }

// Get reads an owner's record. It returns nil if there is none.
func (c *Client) Get(ctx context.Context, owner *object.Meta) (*v1alpha1.Cleanup, error) {
	record, err := c.clients.Records.Get(ctx, Name(owner), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil // No record is the usual answer.
	}
	if err != nil {
		return nil, fmt.Errorf("reading the record of %s: %w", owner, err)
	}
	return record, nil
}

// Store implements Storage.
func (c *Client) Store(ctx context.Context, record, previous *v1alpha1.Cleanup) (*v1alpha1.Cleanup, error) {
	if previous == nil {
		return c.clients.Records.Create(ctx, record, metav1.CreateOptions{FieldManager: v1alpha1.FieldManager})
	}
	spec := record.Spec
	patch := kube.PatchAt(previous.ResourceVersion).Set(record.Status, "status")
	switch {
	case spec.ManifestSecret != nil:
		// The Secret takes the place of a manifest that an earlier version kept in the record.
		patch = patch.Set(spec, "spec")
	case spec.OwnerRead:
		patch = patch.
			Set(true, "spec", "ownerRead").
			Set(spec.Identifiers, "spec", "identifiers").
			Set(spec.Settings, "spec", "settings").
			Set(spec.DeletedAt, "spec", "deletedAt")
	case spec.DeletedAt.After(previous.Spec.DeletedAt.Time):
		patch = patch.Set(spec.DeletedAt, "spec", "deletedAt")
	}
	if len(previous.Labels) == 0 && len(record.Labels) > 0 {
		patch = patch.Set(record.Labels, "metadata", "labels")
	}
	return c.patch(ctx, record.Name, patch, metav1.PatchOptions{FieldManager: v1alpha1.FieldManager})
}

// StoreManifest implements Storage.
func (c *Client) StoreManifest(ctx context.Context, secret *corev1.Secret) error {
	if len(secret.Data[v1alpha1.ManifestSecretKey]) > corev1.MaxSecretSize {
		return ErrManifestTooLarge
	}
	secrets := c.clients.Kube.CoreV1().Secrets(secret.Namespace)
	_, err := secrets.Create(ctx, secret, metav1.CreateOptions{FieldManager: v1alpha1.FieldManager})
	if apierrors.IsAlreadyExists(err) {
		// A Secret's type cannot change, so this replaces nothing but an earlier manifest.
		_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{FieldManager: v1alpha1.FieldManager})
	}
	return err
}

// ReadManifest reads what is to be stored of an owner.
func (c *Client) ReadManifest(ctx context.Context, owner *object.Meta) (*unstructured.Unstructured, error) {
	if config.HoldsContent(owner.Resource) {
		return Outline(owner), nil
	}
	whole, err := c.clients.Whole(ctx, owner)
	if kube.IsAbsent(err, owner.Name) || err == nil && whole.GetUID() != owner.UID {
		return nil, ErrOwnerGone
	}
	return whole, err
}

// Delete deletes a record, unless it has changed since it was read.
func (c *Client) Delete(ctx context.Context, record *v1alpha1.Cleanup) error {
	preconditions := &metav1.Preconditions{UID: &record.UID, ResourceVersion: &record.ResourceVersion}
	return c.clients.Records.Delete(ctx, record.Name, metav1.DeleteOptions{Preconditions: preconditions})
}

// Resolve marks a record's release as dealt with, unless the record has changed since it was read.
func (c *Client) Resolve(
	ctx context.Context, record *v1alpha1.Cleanup, resolution v1alpha1.Resolution,
) (*v1alpha1.Cleanup, error) {
	patch := kube.PatchAt(record.ResourceVersion).Set(resolution, "status", "resolution")
	return c.patch(ctx, record.Name, patch, kube.StrictPatch)
}

func (c *Client) patch(
	ctx context.Context, name string, patch kube.Patch, options metav1.PatchOptions,
) (*v1alpha1.Cleanup, error) {
	body, err := patch.JSON()
	if err != nil {
		return nil, err
	}
	return c.clients.Records.Patch(ctx, name, types.JSONPatchType, body, options)
}
