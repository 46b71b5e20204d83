package compat

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// This file holds kubectl sexton to what then happens: preview in every cell, and why for every open record.

// A finding is as the plugin's JSON has it.
type finding struct {
	Reason, Finalizer string
	OperatorState     v1alpha1.OperatorState
	ReleaseAt         time.Time
	Objects           []v1alpha1.ObjectReference
	Details           []finding
}

// An answer is what the plugin has said of one subject.
type answer struct {
	subject  v1alpha1.ObjectReference
	findings []finding
	text     string
}

func ask(t *testing.T, env *harness.Env, verb string, subject v1alpha1.ObjectReference, flags ...string) *answer {
	t.Helper()
	args := []string{verb, objectOf(subject).GroupVersionKind().GroupKind().String() + "/" + subject.Name, "-o", "json"}
	if subject.Namespace != "" {
		args = append(args, "-n", subject.Namespace)
	}
	result := env.Exec(harness.Binary(t, "kubectl-sexton"), append(args, flags...)...)
	var report struct {
		Subject  v1alpha1.ObjectReference
		Findings []finding
		Unread   []string
	}
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil || len(report.Unread) > 0 {
		t.Errorf("%q gives no whole answer (%v):\n%s%s", args, err, result.Stdout, result.Stderr)
	}
	return &answer{subject: report.Subject, findings: report.Findings, text: result.Stdout}
}

func referenceTo(o *harness.Object) v1alpha1.ObjectReference {
	return v1alpha1.ObjectReference{
		APIVersion: o.GetAPIVersion(),
		Kind:       o.GetKind(),
		Namespace:  o.GetNamespace(),
		Name:       o.GetName(),
	}
}

func objectOf(ref v1alpha1.ObjectReference) *harness.Object {
	o := &harness.Object{}
	o.SetAPIVersion(ref.APIVersion)
	o.SetKind(ref.Kind)
	o.SetNamespace(ref.Namespace)
	o.SetName(ref.Name)
	return o
}

// inPairs calls do for each item, two at a time, which is what two cores can bear beside the webhooks.
func inPairs[T any](items []T, do func(T)) {
	var group errgroup.Group
	group.SetLimit(2)
	for _, item := range items {
		group.Go(func() error {
			do(item)
			return nil
		})
	}
	_ = group.Wait() // do fails the test itself.
}

// search returns the findings of any level that have one of some reasons.
func search(findings []finding, reasons ...string) (found []finding) {
	for _, f := range findings {
		if slices.Contains(reasons, f.Reason) {
			found = append(found, f)
		}
		found = append(found, search(f.Details, reasons...)...)
	}
	return found
}

// entries returns the findings directly under the sections with some reasons.
func (a *answer) entries(reasons ...string) (entries []finding) {
	for _, section := range a.findings {
		if slices.Contains(reasons, section.Reason) {
			entries = append(entries, section.Details...)
		}
	}
	return entries
}

func (a *answer) objects(sections ...string) (objects []v1alpha1.ObjectReference) {
	for _, entry := range a.entries(sections...) {
		objects = append(objects, entry.Objects...)
	}
	return objects
}

var (
	certainSections   = []string{"Collected", "Deferred", "Kept"}
	uncertainSections = []string{"Uncertain", "Unknown"}
)

func (a *answer) mentions(uid types.UID) bool {
	isIt := func(o v1alpha1.ObjectReference) bool { return o.UID == uid }
	return isIt(a.subject) || slices.ContainsFunc(a.objects(slices.Concat(certainSections, uncertainSections)...), isIt)
}

func stateNow(env *harness.Env, ref v1alpha1.ObjectReference) state {
	switch current := env.Find(objectOf(ref)); {
	case current == nil || current.GetUID() != ref.UID:
		return gone
	case harness.Terminating(current):
		return terminating
	}
	return alive
}

// falsehoods compares a preview with the cluster after the deletion.
// goesAnyway tells what the operator or the user deletes, of which a preview says that it cannot know.
func (a *answer) falsehoods(env *harness.Env, goesAnyway func(v1alpha1.ObjectReference) bool) (found []string) {
	lie := func(claim string, o v1alpha1.ObjectReference, truth string) {
		found = append(found,
			fmt.Sprintf("preview says that the deletion %s %s %s, but %s", claim, o.Kind, o.Name, truth))
	}
	switch stateNow(env, a.subject) {
	case gone:
		for _, o := range a.objects("Collected", "Deferred") {
			if stateNow(env, o) == alive {
				lie("deletes", o, "it is alive")
			}
		}
	case terminating:
		if len(a.entries("Waits")) == 0 {
			lie("does not wait for", a.subject, "it hangs")
		}
	case alive:
		if len(search(a.findings, "WebhookDenied")) == 0 {
			lie("goes through for", a.subject, "it was refused")
		}
	}
	for _, o := range a.objects("Kept") {
		if stateNow(env, o) != alive && !goesAnyway(o) {
			lie("keeps", o, "it has been deleted")
		}
	}
	for _, entry := range a.entries("Waits") {
		hangs := len(search(entry.Details, "WillHang")) > 0
		for _, o := range entry.Objects {
			if hangs && stateNow(env, o) == gone && !wasReleased(env, o) {
				lie("takes the operator away from", o, "its operator finished")
			}
			if len(search(entry.Details, "WillRelease")) == 0 && wasReleased(env, o) {
				lie("brings no release for", o, "there was one")
			}
		}
	}
	return found
}

func wasReleased(env *harness.Env, ref v1alpha1.ObjectReference) bool {
	owner := objectOf(ref)
	owner.SetUID(ref.UID)
	record := env.Record(owner)
	return record != nil && slices.ContainsFunc(record.Status.Finalizers, func(f v1alpha1.FinalizerStatus) bool {
		return f.State == v1alpha1.FinalizerReleased
	})
}

// expectMostlyCertain checks that at most a tenth of the objects in some previews are uncertain.
func expectMostlyCertain(t *testing.T, previews []*answer) {
	t.Helper()
	var certain, uncertain int
	for _, a := range previews {
		certain += len(a.objects(certainSections...))
		uncertain += len(a.objects(uncertainSections...))
	}
	t.Logf("%d previews call %d of %d objects uncertain", len(previews), uncertain, certain+uncertain)
	if certain == 0 || uncertain*10 > certain+uncertain {
		t.Error("that is more than a tenth")
	}
}

// expectWhyAgreesWithRecords asks why about the owner of each record that waits for an operator.
func expectWhyAgreesWithRecords(t *testing.T, env *harness.Env) {
	t.Helper()
	var records v1alpha1.CleanupList
	if err := env.API.List(t.Context(), &records); err != nil {
		t.Fatalf("listing records: %v", err)
	}
	waiting := slices.DeleteFunc(records.Items, func(record v1alpha1.Cleanup) bool {
		phase := record.Status.Phase
		return record.Spec.CRD == "" || phase != v1alpha1.PhaseWaiting && phase != v1alpha1.PhaseHeld
	})
	if len(waiting) == 0 {
		t.Error("there is no record to compare with")
	}
	t.Logf("comparing why with %d records", len(waiting))
	inPairs(waiting, func(record v1alpha1.Cleanup) {
		owner := objectOf(record.Spec.Owner)
		owner.SetUID(record.Spec.Owner.UID)
		// The controller looks at an operator only every few seconds, so the record may have to catch up.
		env.Eventually("why agrees with the record of "+harness.Describe(owner), func() bool {
			why := ask(t, env, "why", record.Spec.Owner)
			difference := why.differsFrom(env.Record(owner))
			if difference != "" {
				t.Logf("%s:\n%s", difference, why.text)
			}
			return difference == ""
		})
	})
}

// differsFrom says how why's answer differs from a record in an operator's state or a deadline.
func (a *answer) differsFrom(record *v1alpha1.Cleanup) string {
	if record.Status.Phase == v1alpha1.PhaseFinished {
		return ""
	}
	for _, entry := range record.Status.Finalizers {
		if entry.State != v1alpha1.FinalizerWaiting && entry.State != v1alpha1.FinalizerHeld {
			continue
		}
		var told, recorded struct {
			state    v1alpha1.OperatorState
			deadline time.Time
		}
		recorded.state = entry.OperatorState
		if entry.ReleaseAt != nil {
			recorded.deadline = entry.ReleaseAt.Time
		}
		for _, f := range a.findings {
			for _, detail := range f.Details {
				switch {
				case f.Finalizer != entry.Name:
				case detail.Reason == "Operator":
					told.state = detail.OperatorState
				case detail.Reason == "WillRelease":
					told.deadline = detail.ReleaseAt
				}
			}
		}
		if told.state != recorded.state || told.deadline.Sub(recorded.deadline).Abs() > time.Second {
			return fmt.Sprintf("for %s, why says %v and the record %v", entry.Name, told, recorded)
		}
	}
	return ""
}

// preview asks about the deletion of one object in each cell, just before that happens.
func (s *stage) preview(cells []*cell, subject func(*cell) *harness.Object, flags ...string) {
	w := s.look()
	inPairs(cells, func(c *cell) {
		c.preview = ask(s.t, s.Env, "preview", referenceTo(subject(c)), flags...)
		c.previewed = w.byNamespace[c.sexton.namespace]
	})
}

// judgePreview is called once the cell's scenario has settled, and before any operator comes back.
func (s *stage) judgePreview(c *cell) {
	// Sexton's references aside, the control loses just what the operator and Kubernetes delete.
	goesInControl := func(kind, name string) bool { return c.control.afterScenario[kind+" "+name] != alive }
	c.falsehoods = c.preview.falsehoods(s.Env, func(o v1alpha1.ObjectReference) bool {
		return goesInControl(o.Kind, o.Name)
	})
	for _, object := range c.previewed {
		name := object.Kind + " " + object.Name
		concerned := c.preview.subject.Kind == "Namespace" || goesWith(name, c.preview.subject.Name)
		went := c.sexton.afterScenario[name] != alive
		if concerned && went && !c.preview.mentions(object.UID) && !goesInControl(object.Kind, object.Name) {
			c.falsehoods = append(c.falsehoods, "preview does not tell of the deletion of "+name)
		}
	}
}

// previewSubject is the object whose deletion matters most in a site's way.
func (s *site) previewSubject() *harness.Object {
	switch namespace := harness.Namespace(s.name); {
	case s.way.deletesCRD:
		return s.crd
	case s.abandonsOwners():
		return s.deployment
	case s.isToGo(namespace) && !s.setup.clusterScoped:
		return namespace
	case s.isToGo(s.owners[0]):
		return s.owners[0]
	case s.way.chart != nil && slices.Contains(s.way.chart(s.manifests), s.deployment):
		return s.deployment
	}
	return s.credentials[0]
}

func (a *arena) preview() {
	inPairs(a.sites, func(s *site) {
		if !s.control {
			s.preview = ask(a.t, a.Env, "preview", referenceTo(s.previewSubject()))
		}
	})
}

// previewFalsehoods is called once the site's way has ended.
func (s *site) previewFalsehoods() []string {
	found := s.preview.falsehoods(s.Env, func(o v1alpha1.ObjectReference) bool { return s.isToGo(objectOf(o)) })
	if len(search(s.preview.findings, "WebhookDenied")) > 0 && s.stderr == "" {
		found = append(found, "preview says that the deletion is refused, but it was not")
	}
	return found
}

// askWhy is called while the clean-ups wait. A deletion has a record once it has waited 30 seconds.
func (a *arena) askWhy() {
	a.await(func(s *site, v survey) string {
		owner := v.find(s.owners[0])
		if s.control || owner == nil || owner.DeletionTimestamp == nil {
			return ""
		}
		current := s.owners[0].DeepCopy()
		current.SetUID(owner.UID)
		return unless(a.Record(current) != nil, "its owner has no record")
	})
	expectWhyAgreesWithRecords(a.t, a.Env)
}
