package gather

import (
	"context"
	"errors"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/explain"
)

// Why gathers what blocks the deletion of a target.
func (s *Session) Why(ctx context.Context, target Target) (*explain.Stuck, error) {
	subject, err := s.find(ctx, target)
	stuck := &explain.Stuck{Subject: &explain.Chain{Meta: subject}}
	if subject == nil || errors.Is(err, ErrNotFound) {
		stuck.Record = s.lastRecord(ctx, target)
	}
	switch {
	case stuck.Record != nil:
		stuck.Background = s.Background()
		return stuck, nil
	case subject == nil:
		return nil, err
	case errors.Is(err, ErrNotFound) && is(subject, kube.Namespaces) && object.ValidNamespace(subject.Name):
		stuck.Vanished = true
	case err != nil:
		r := s.refusal(ctx, err, subject)
		if r == nil {
			return nil, err
		}
		stuck.Unlisted, stuck.Background = []*explain.Refusal{r}, s.Background()
		return stuck, nil
	case !subject.Terminating():
		stuck.Subject.Refusals, stuck.Background = s.newProber().refusals(ctx, subject), s.Background()
		return stuck, nil
	}
	if failure := s.trace(ctx, stuck); failure != nil {
		return nil, failure
	}
	if stuck.Vanished && len(stuck.Contents) == 0 {
		return nil, err
	}
	stuck.Background = s.Background()
	return stuck, nil
}

func (s *Session) trace(ctx context.Context, stuck *explain.Stuck) error {
	subject := stuck.Subject.Meta
	hasOwners := len(subject.References) > 0 || link.Marked(subject)
	v, err := s.survey(ctx, subject, hasOwners)
	if err != nil {
		return err
	}
	t := &tracer{Session: s, prober: s.newProber(), testimony: newTestimony(), forecasts: map[types.UID]*deletion.Forecast{}, traced: map[types.UID]bool{}, vanished: stuck.Vanished}
	for _, m := range v.contents {
		t.traced[m.UID] = true
	}
	if is(subject, kube.Namespaces) {
		v.contents = append(v.contents, s.abandonedWitnesses()...)
	}
	if stuck.Subject, err = t.chain(ctx, subject); err != nil {
		return err
	}
	for _, m := range v.contents {
		c, err := t.chain(ctx, m)
		if err != nil {
			return err
		}
		stuck.Contents = append(stuck.Contents, c)
	}
	stuck.Demands = s.demands(ctx, t.needed)
	for _, gap := range v.unlisted {
		if r := s.refusal(ctx, gap.Err, &object.Meta{Resource: gap.Resource}); r != nil {
			stuck.Unlisted = append(stuck.Unlisted, r)
		}
	}
	if is(subject, kube.Namespaces) && !stuck.Vanished {
		stuck.APIs, stuck.Order = s.unavailableAPIs(ctx), s.teardown(ctx, subject)
		if whole, err := s.Clients.Kube.CoreV1().Namespaces().Get(ctx, subject.Name, metav1.GetOptions{}); err == nil {
			stuck.Namespace = whole
		}
	}
	return ctx.Err()
}

// abandonedWitnesses hold a namespace after their owner has gone.
func (s *Session) abandonedWitnesses() []*object.Meta {
	return slices.DeleteFunc(slices.Clone(s.witnesses), func(witness *object.Meta) bool {
		uid, _ := witness.Labels.Get(v1alpha1.WitnessKey)
		_, exists := s.Reader.Cache.Object(types.UID(uid))
		return exists
	})
}

func (s *Session) unavailableAPIs(ctx context.Context) (apis []explain.UnavailableAPI) {
	messages, err := s.apiFailures(ctx)
	s.miss("apiservices", err)
	for _, api := range slices.SortedFunc(maps.Keys(messages), compare) {
		apis = append(apis, explain.UnavailableAPI{Meta: api, Message: messages[api]})
	}
	return apis
}
