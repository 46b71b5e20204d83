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

const (
	ours   = v1alpha1.Finalizer
	theirs = "cache.example.com/cleanup"
)

// admit returns an owner as admission stores it. old is nil for a create.
func admit(old, owner *object.Meta, by string, settings ...string) *object.Meta {
	return admitFrom(link.Writer{Username: by, InPod: true}, old, owner, settings...)
}

func admitFrom(writer link.Writer, old, owner *object.Meta, settings ...string) *object.Meta {
	p := fixture.Policies(settings...).Kind(fixture.Memcached.GroupKind())
	write := link.OwnerWrite{Owner: owner, Old: old, Writer: writer, Policy: p, Mode: p.Mode}
	return fixture.With(owner, fixture.Edited(write.Decide()))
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
		if got := admit(c.old, c.owner, operator, c.setting).Finalizers; !slices.Equal(got, c.want) {
			t.Errorf("%s: finalizers %q, want %q", name, got, c.want)
		}
	}
}

func TestOnlyAServiceAccountThatAddsAFinalizerInAnUpdateBecomesItsSource(t *testing.T) {
	const other = "system:serviceaccount:ci:deployer"
	held := fixture.With(cache, fixture.Finalizers(theirs))
	recorded := admit(cache, held, operator)
	byManager := []link.FinalizerSource{{Finalizer: theirs, Account: "ops/manager", InPod: true}}
	byDeployer := []link.FinalizerSource{{Finalizer: theirs, Account: "ci/deployer", InPod: true}}
	for name, c := range map[string]struct {
		owner *object.Meta
		want  []link.FinalizerSource
	}{
		"an update":          {recorded, byManager},
		"a create":           {admit(nil, held, operator), nil},
		"a restore":          {admit(nil, recorded, operator), nil},
		"a person":           {admit(cache, held, person), nil},
		"a blind PUT":        {admit(recorded, held, other), byManager},
		"an invented source": {admit(held, recorded, other), nil},
		"its removal":        {admit(recorded, cache, operator), byManager},
		"a garbled source":   {fixture.With(cache, fixture.Annotation(v1alpha1.AddedByKey, "[{")), nil},
		"a new operator":     {admit(admit(recorded, cache, operator), held, other), byDeployer},
		"Sexton's own only":  {admit(cache, fixture.With(cache, fixture.Finalizers(ours)), other), nil},
	} {
		if got := link.FinalizerSources(c.owner); !slices.Equal(got, c.want) {
			t.Errorf("%s: sources %+v, want %+v", name, got, c.want)
		}
	}
}

func TestSourcesStayShortWhenFinalizersComeAndGo(t *testing.T) {
	owner := cache
	for i := range 500 {
		owner = admit(owner, fixture.With(cache, fixture.Finalizers(fmt.Sprint("example.com/job-", i))), operator)
	}
	sources := link.FinalizerSources(owner)
	size := len(owner.Annotations[v1alpha1.AddedByKey])
	if size > 4096 || sources[len(sources)-1].Finalizer != "example.com/job-499" {
		t.Errorf("%d bytes of sources: %+v", size, sources)
	}
}

func TestAccountThatUsesAToolOrWritesTheSpecIsAPipeline(t *testing.T) {
	held := func(manager object.Manager) *object.Meta {
		manager.Finalizers = []string{theirs}
		return fixture.With(cache, fixture.Finalizers(theirs), fixture.Managed(manager))
	}
	byHelm := fixture.Annotation(v1alpha1.AddedByKey, `[{"finalizer":"`+theirs+`","account":"ci/a","manager":"helm"}]`)
	for owner, want := range map[*object.Meta]bool{
		held(object.Manager{Name: "manager"}):                   false,
		held(object.Manager{Name: "kubectl-client-side-apply"}): true,
		held(object.Manager{Name: "deployer", Content: true}):   true,
		fixture.With(cache, byHelm):                             true,
		fixture.With(cache, fixture.Finalizers(theirs)):         false,
	} {
		if got := link.AddedByPipeline(owner, theirs); got != want {
			t.Errorf("%+v: got %t", *owner, got)
		}
	}
}

func TestOnlyARemovalThroughAToolByAStrangerCountsAsByHand(t *testing.T) {
	before := fixture.With(dying, fixture.Finalizers(theirs, ours))
	after := fixture.With(dying, fixture.Finalizers(ours))
	for writer, want := range map[link.Writer]bool{
		{Username: person, Manager: "kubectl-patch"}:     true,
		{Username: "system:serviceaccount:ops:renamed"}:  false,
		{Username: operator, Manager: "helm-controller"}: false,
	} {
		stored := admitFrom(writer, before, after, "operator=ops/manager")
		if got := link.RemovedByHand(stored, theirs); got != want {
			t.Errorf("%+v: got %t", writer, got)
		}
	}
}

func TestStoredSourcesAndTheManagerOfReferenceOnlyLinksNeverChange(t *testing.T) {
	const want = `[{"finalizer":"cache.example.com/cleanup","account":"ops/manager","inPod":true}]`
	stored := admit(cache, fixture.With(cache, fixture.Finalizers(theirs)), operator)
	if got := stored.Annotations["sexton.dev/finalizers-added-by"]; got != want {
		t.Errorf("sources %s, want %s", got, want)
	}
	if object.ReferenceOnlyManager != "sexton-reference" {
		t.Errorf("bare references are written by %s", object.ReferenceOnlyManager)
	}
}
