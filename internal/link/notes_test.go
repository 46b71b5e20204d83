package link_test

import (
	"fmt"
	"slices"
	"testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/test/fixture"
)

const ours, theirs = v1alpha1.Finalizer, "cache.example.com/cleanup"

// hold returns an owner as admission stores it. old is nil for a create.
func hold(old, owner *object.Meta, by string, settings ...string) *object.Meta {
	p := fixture.Policies(settings...).Kind(fixture.Memcached.GroupKind())
	return fixture.With(owner, fixture.Edited(link.OwnerWrite{Owner: owner, Old: old, Writer: link.Writer{Username: by, InPod: true}, Policy: p, Mode: p.Mode}.Decide()))
}

func TestAdmissionKeepsSextonsFinalizerWithoutFailingAWrite(t *testing.T) {
	living := func(names ...string) *object.Meta { return fixture.With(cache, fixture.Finalizers(names...)) }
	deleted := func(names ...string) *object.Meta { return fixture.With(dying, fixture.Finalizers(names...)) }
	for name, c := range map[string]struct {
		old, owner *object.Meta
		setting    string
		want       []string
	}{
		"a create":                      {nil, living(theirs), "mode=enforce", []string{theirs, ours}},
		"a second call":                 {nil, living(ours), "mode=enforce", []string{ours}},
		"audit mode":                    {nil, living(), "mode=audit", nil},
		"no injection":                  {living(ours), living(), "inject-finalizer=false", nil},
		"a create under bad settings":   {nil, living(), "workers=many", nil},
		"a wipe":                        {living(ours, theirs), living(theirs), "mode=enforce", []string{ours, theirs}},
		"a wipe under bad settings":     {living(ours), living(), "workers=many", []string{ours}},
		"a wipe that ends the deletion": {deleted(theirs, ours), deleted(), "inject-finalizer=true", []string{ours}},
		"the operator's last write":     {deleted(theirs, ours), deleted(ours), "mode=enforce", nil},
		"a stale copy":                  {deleted(theirs), deleted(ours), "mode=enforce", nil},
		"a person's way out":            {deleted(theirs, ours), deleted(theirs), "mode=enforce", []string{theirs}},
		"the last way out":              {deleted(ours), deleted(), "mode=enforce", nil},
		"too late to add it":            {deleted(theirs), deleted(), "mode=enforce", nil},
	} {
		if got := hold(c.old, c.owner, operator, c.setting).Finalizers; !slices.Equal(got, c.want) {
			t.Errorf("%s: finalizers %q, want %q", name, got, c.want)
		}
	}
}

func TestOnlyAServiceAccountThatAddsAFinalizerInAnUpdateIsNoted(t *testing.T) {
	held := fixture.With(cache, fixture.Finalizers(theirs))
	noted := hold(cache, held, operator)
	note := []link.FinalizerSource{{Finalizer: theirs, Account: "ops/manager", InPod: true}}
	const other = "system:serviceaccount:ci:deployer"
	for name, c := range map[string]struct {
		owner *object.Meta
		want  []link.FinalizerSource
	}{
		"an update":         {noted, note},
		"a create":          {hold(nil, held, operator), nil},
		"a restore":         {hold(nil, noted, operator), nil},
		"a person":          {hold(cache, held, person), nil},
		"a blind PUT":       {hold(noted, held, other), note},
		"an invented note":  {hold(held, noted, other), nil},
		"its removal":       {hold(noted, cache, operator), note},
		"a garbled note":    {fixture.With(cache, fixture.Annotation(v1alpha1.AddedByKey, "[{")), nil},
		"a new operator":    {hold(hold(noted, cache, operator), held, other), []link.FinalizerSource{{Finalizer: theirs, Account: "ci/deployer", InPod: true}}},
		"Sexton's own only": {hold(cache, fixture.With(cache, fixture.Finalizers(ours)), other), nil},
	} {
		if got := link.FinalizerSources(c.owner); !slices.Equal(got, c.want) {
			t.Errorf("%s: notes %+v, want %+v", name, got, c.want)
		}
	}
}

func TestNotesStayShortWhenFinalizersComeAndGo(t *testing.T) {
	owner := cache
	for i := range 500 {
		owner = hold(owner, fixture.With(cache, fixture.Finalizers(fmt.Sprint("example.com/job-", i))), operator)
	}
	notes := link.FinalizerSources(owner)
	if size := len(owner.Annotations[v1alpha1.AddedByKey]); size > 4096 || notes[len(notes)-1].Finalizer != "example.com/job-499" {
		t.Errorf("%d bytes of notes: %+v", size, notes)
	}
}

func TestAccountThatUsesAToolOrWritesTheSpecIsAPipeline(t *testing.T) {
	held := func(manager object.Manager) *object.Meta {
		manager.Finalizers = []string{theirs}
		return fixture.With(cache, fixture.Finalizers(theirs), fixture.Managed(manager))
	}
	for owner, want := range map[*object.Meta]bool{
		held(object.Manager{Name: "manager"}):                   false,
		held(object.Manager{Name: "kubectl-client-side-apply"}): true,
		held(object.Manager{Name: "deployer", Content: true}):   true,
		fixture.With(cache, fixture.Annotation(v1alpha1.AddedByKey, `[{"finalizer":"`+theirs+`","account":"ci/a","manager":"helm"}]`)): true,
		fixture.With(cache, fixture.Finalizers(theirs)): false,
	} {
		if got := link.AddedByPipeline(owner, theirs); got != want {
			t.Errorf("%+v: got %t", *owner, got)
		}
	}
}

func TestOnlyARemovalThroughAToolByAStrangerIsNotedAsByHand(t *testing.T) {
	p := fixture.Policies("operator=ops/manager").Kind(fixture.Memcached.GroupKind())
	before, after := fixture.With(dying, fixture.Finalizers(theirs, ours)), fixture.With(dying, fixture.Finalizers(ours))
	for writer, want := range map[link.Writer]bool{
		{Username: person, Manager: "kubectl-patch"}:     true,
		{Username: "system:serviceaccount:ops:renamed"}:  false,
		{Username: operator, Manager: "helm-controller"}: false,
	} {
		stored := fixture.With(after, fixture.Edited(link.OwnerWrite{Owner: after, Old: before, Writer: writer, Policy: p, Mode: p.Mode}.Decide()))
		if got := link.RemovedByHand(stored, theirs); got != want {
			t.Errorf("%+v: got %t", writer, got)
		}
	}
}
