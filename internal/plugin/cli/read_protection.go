package cli

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/protect"
)

// This file asks the webhook's own code what clean-ups keep from being deleted.

// loadedOperators never has more to wait for: a command reads the operators once, or not at all.
type loadedOperators struct{ *operator.Memory }

func (loadedOperators) HasSynced() bool { return true }

// protection is what a replica knows, for an answer about one namespace. Nothing is assumed of the opt-in.
func (s *Session) protection(ctx context.Context, namespace string) protect.Cluster {
	if s.named == nil {
		s.named = s.readNamed(ctx, namespace)
	}
	return protect.Cluster{
		Policies:  s.Policies.Capped(s.controller.Mode),
		Objects:   s.named,
		Operators: loadedOperators{s.Memory},
		Now:       s.Clock.Now(),
	}
}

// readNamed reads the owners, in all namespaces or else in one, and the custom resources that they name. It leaves
// out the kinds that Sexton may not watch, for which Sexton holds nothing.
func (s *Session) readNamed(ctx context.Context, namespace string) *protect.Listed {
	listed := protect.NewListed(s.Policies)
	var kinds []*object.Resource
	for _, p := range s.Policies.Active() {
		kinds = append(kinds, p.Resource)
	}
	s.CheckRights(ctx, kinds...)
	var named []object.Key
	for _, p := range s.Policies.Active() {
		if s.SextonLacks(p.Resource, ToWatch) {
			continue
		}
		add := func(whole *unstructured.Unstructured) error {
			named = append(named, listed.Add(p.TrimWhole(whole))...)
			return nil
		}
		err := s.EachWhole(ctx, p.Resource, "", add)
		if apierrors.IsForbidden(err) && p.Resource.Namespaced && namespace != "" {
			err = s.EachWhole(ctx, p.Resource, namespace, add)
		}
		s.NoteUnread(p.Name(), client.IgnoreNotFound(err))
	}

	asked := map[object.Key]bool{}
	for ; len(named) > 0; named = named[1:] {
		key := named[0]
		p := s.Policies.Kind(key.Kind)
		if p == nil || p.Mode > config.Off || asked[key] {
			continue
		}
		asked[key] = true
		s.CheckRights(ctx, p.Resource)
		if s.SextonLacks(p.Resource, ToWatch) {
			continue
		}
		whole, err := s.Clients.Whole(ctx, &object.Meta{Resource: p.Resource, Namespace: key.Namespace, Name: key.Name})
		if err == nil {
			named = append(named, listed.Add(p.TrimWhole(whole))...)
		}
		s.NoteUnread(p.Name(), client.IgnoreNotFound(err))
	}
	return listed
}

// NeededObjects finds, for each of some objects, the owners for which it gets sexton.dev/needed.
func (s *Session) NeededObjects(ctx context.Context, objects []*object.Meta) map[types.UID]protect.NeededObject {
	needed := map[types.UID]protect.NeededObject{}
	for _, m := range objects {
		if len(s.Policies.Needing(m.Resource.GroupKind())) == 0 {
			continue
		}
		if found := s.protection(ctx, m.Namespace).Needed(m); len(found.Owners) > 0 {
			needed[m.UID] = found
		}
	}
	return needed
}

// NamespaceHold is the hold on a Namespace, which is taken to be deleted now unless it has been. held has those of
// some contents that the hold keeps. Any other subject has no hold.
func (s *Session) NamespaceHold(
	ctx context.Context, subject *object.Meta, contents []*object.Meta,
) (hold protect.NamespaceHold, held map[types.UID]bool) {
	if sexton := s.presence(); !IsNamespace(subject) || sexton == Absent || sexton == Down {
		return hold, nil
	}
	_, err := s.Clients.WebhookConfiguration(ctx, kube.ValidatingWebhooks, config.InstallationName)
	if apierrors.IsNotFound(err) {
		return hold, nil
	}
	cluster := s.protection(ctx, subject.Name)
	namespace := cluster.Policies.Namespace(subject.Name)
	if namespace.Deleted.IsZero() {
		namespace.Deleted = cluster.Now
		cluster.Policies = cluster.Policies.WithNamespace(namespace)
	}
	// The mark shows what the leader has found to remain.
	hold = cluster.NextHold(namespace, protect.Remains{Finalized: true, Pods: true})

	held = map[types.UID]bool{}
	reader := protect.Reader{Live: s.Reader.Live}
	for _, m := range contents {
		if hold.Stage != "" && !m.Terminating() {
			held[m.UID], err = reader.Holds(ctx, cluster, hold, m)
			s.NoteUnread("what the namespace waits for", client.IgnoreNotFound(err))
		}
	}
	return hold, held
}
