package observe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/policy"
)

// readUnowned derives the settings of an object that is no custom resource. With
// live, it makes sure that those of its claimants have not just changed.
func (o *Observer) readUnowned(ctx context.Context, s *plan.Snapshot, policies *policy.Set, assume, live bool) error {
	finalizers := policy.OperatorFinalizers(s.Owner.Meta)
	for _, entry := range s.Previous.Finalizers {
		finalizers = append(finalizers, entry.Name)
	}
	var owners []*object.Meta
	owners, s.OwnersUnread = o.ancestorsOf(ctx, s.Owner.Meta, policies, live)
	s.Policy = policies.Unowned(s.Owner.Meta, slices.Compact(slices.Sorted(slices.Values(finalizers))), owners)
	if assume && len(s.Policy.Errors) == 0 {
		s.Policy.Mode = policy.Enforce
	}
	for _, p := range s.Policy.Claimants {
		if live && p.Definition != nil && !p.Gone {
			if err := o.Reader.checkSettings(ctx, p); err != nil {
				return err
			}
		}
	}
	return nil
}

// ancestorsOf lists what an object references or is linked to, and so on upwards.
// Of a custom resource that has gone, the list has the kind and the namespace, whose settings still count.
func (o *Observer) ancestorsOf(ctx context.Context, m *object.Meta, policies *policy.Set, live bool) (ancestors []*object.Meta, unread error) {
	found := []*object.Meta{m}
	add := func(uid types.UID, p *policy.Policy, name string) {
		if slices.ContainsFunc(found, func(m *object.Meta) bool { return m.UID == uid }) {
			return
		}
		owner, cached := o.Cache.Object(uid)
		if p == nil || p.Gone {
			if cached {
				found = append(found, owner)
			}
			return
		}
		named := &object.Meta{Resource: p.Resource, UID: uid, Name: name}
		if p.Resource.Namespaced {
			named.Namespace = m.Namespace
		}
		if cached {
			named.Namespace, named.Name = owner.Namespace, owner.Name
		} else {
			owner = named
		}
		switch watched := o.Cache.Listed(p.Resource.GroupKind()); {
		case named.Name == "" && !watched: // A label link holds no name.
			unread = cmp.Or(unread, fmt.Errorf("%s cannot be listed", p.Name()))
		case named.Name != "" && (live || !watched):
			current, err := o.Reader.getOwner(ctx, named)
			if unread = cmp.Or(unread, err); current != nil && current.UID == uid {
				owner = current
			}
		}
		found = append(found, owner)
	}
	for i := 0; i < len(found); i++ { //nolint:intrange // The list grows.
		for _, ref := range found[i].References {
			add(ref.UID, policies.Kind(link.KindOf(ref)), ref.Name)
		}
		for _, l := range link.Of(found[i]) {
			add(l.Owner, policies.Digested(l.Kind), "")
		}
	}
	return found[1:], unread
}

// The namespace controller says what remains only in words.
var (
	remainingFinalizer = regexp.MustCompile(`(\S+) in \d+ resource instances`)
	remainingResource  = regexp.MustCompile(`(\S+) has \d+ resource instances`)
)

// Remaining is what the conditions of a terminating namespace name.
type Remaining struct{ Resources, Finalizers []string }

// Remaining reads a namespace live.
func (r *Reader) Remaining(ctx context.Context, name string) (Remaining, error) {
	namespace, err := r.clients.Kube.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return Remaining{}, fmt.Errorf("reading namespace %s: %w", name, err)
	}
	return Remaining{
		Resources:  named(namespace, corev1.NamespaceContentRemaining, remainingResource),
		Finalizers: named(namespace, corev1.NamespaceFinalizersRemaining, remainingFinalizer),
	}, nil
}

// Remains lists the terminating objects of a terminating namespace, in those built-in
// resources that its conditions name, if they also name a finalizer that is claimed.
func (r *Reader) Remains(ctx context.Context, name string) (remains []*object.Meta, err error) {
	remaining, err := r.Remaining(ctx, name)
	if err != nil {
		return nil, err
	}
	policies, resources := r.policies(), remaining.Resources
	if len(resources) == 0 {
		resources = []string{"pods"} // They go first, and no condition tells of them.
	} else if !slices.ContainsFunc(remaining.Finalizers, policies.Claimed) {
		return nil, nil
	}
	for _, listed := range policies.Catalog() {
		if resource := listed.Resource; slices.Contains(resources, resource.String()) && policies.Kind(resource.GroupKind()) == nil {
			err = errors.Join(err, r.Each(ctx, resource, name, metav1.ListOptions{}, func(m *object.Meta) error {
				if m.Terminating() {
					remains = append(remains, m)
				}
				return nil
			}))
		}
	}
	return remains, err
}

func named(namespace *corev1.Namespace, kind corev1.NamespaceConditionType, pattern *regexp.Regexp) (names []string) {
	for _, condition := range namespace.Status.Conditions {
		if condition.Type == kind && condition.Status == corev1.ConditionTrue {
			for _, match := range pattern.FindAllStringSubmatch(condition.Message, -1) {
				names = append(names, strings.TrimSuffix(match[1], ".")) // The core group has no name.
			}
		}
	}
	return names
}
