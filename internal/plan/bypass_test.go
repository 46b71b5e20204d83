package plan_test

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/test/fixture"
)

// deadEnd is the result of a write that an uninstalled operator's webhook refuses.
var deadEnd = plan.Result{
	Err: errors.New("failed calling webhook"), Refused: true, Blocker: &v1alpha1.Blocker{Reason: v1alpha1.BlockedDeadWebhook},
	Webhooks: []plan.Webhook{{
		Configuration: &object.Resource{Plural: "validatingwebhookconfigurations"}, Object: "guard", Name: "guard.example.com",
		Groups: []string{"cache.example.com"}, ServiceMissing: true,
	}},
}

// shape names the types of the next plan's writes.
func (d *deletion) shape(elapsed time.Duration) string {
	var names []string
	for write := range plan.For(&d.Snapshot, start.Add(elapsed)).Steps.Writes() {
		names = append(names, reflect.TypeOf(write).Name())
	}
	return strings.Join(names, " ")
}

func TestDeadWebhookIsPassedOnlyOnceItIsOnTheRecordAndOnlyWhileItIsKnownToBeDead(t *testing.T) {
	d := waiting(goneOperator)
	if p := d.answer(time.Hour, failing[plan.Release](deadEnd)); p.Status.Blocker != nil {
		t.Errorf("reported before a bypass was tried: %+v", p.Status)
	}
	if got := d.shape(time.Hour + time.Second); got != "StoreManifest Record Exempt Release" {
		t.Errorf("then: %s", got)
	}
	if got := d.shape(time.Hour + time.Minute); got != "StoreManifest Record Release" {
		t.Errorf("much later: %s", got)
	}
	if p := d.answer(time.Hour+time.Second, failing[plan.Record](denied)); p.Acts() {
		t.Errorf("without a record: %+v", p.Writes)
	}
}

func TestBypassThatNeverWorksIsReportedAsABlocker(t *testing.T) {
	d := waiting(goneOperator)
	for i := range 12 {
		d.answer(time.Hour+time.Duration(i)*time.Second, failing[plan.Release](deadEnd))
	}
	if d.Previous.Phase != v1alpha1.PhaseBlocked {
		t.Errorf("got %+v", d.Previous)
	}
}

func TestLivingOwnerIsDeletedOnlyIfADeadWebhookKeepsItsNamespacesDeletionFromIt(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(*deletion)
		probe   plan.Result
		want    string
	}{
		"a dead webhook":       {func(*deletion) {}, deadEnd, "Record Exempt DeleteOwner"},
		"no refusal":           {func(*deletion) {}, plan.Result{}, "Probe"},
		"a denial":             {func(*deletion) {}, denied, "Probe"},
		"a pause":              {func(d *deletion) { d.change(pausedMark) }, deadEnd, "Record Probe"},
		"no bypass":            {func(d *deletion) { d.set("bypass-dead-webhooks=false") }, deadEnd, "Record Probe"},
		"a living namespace":   {func(d *deletion) { d.Namespace.Deleted = time.Time{} }, deadEnd, ""},
		"a namespace namesake": {func(d *deletion) { d.change(fixture.Created(start.Add(time.Second))) }, deadEnd, ""},
	} {
		d := newDeletion(theirs).change(fixture.Deleted(time.Time{}))
		d.Namespace.Deleted = start
		c.arrange(d)
		d.answer(time.Minute, failing[plan.Probe](c.probe))
		if got := d.shape(time.Minute + time.Second); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestFailedPlanIsRecordedAtOnceAndTriedAgainLater(t *testing.T) {
	d, refused := waiting(goneOperator), denied
	refused.Blocker = &v1alpha1.Blocker{Reason: v1alpha1.BlockedWebhookDenied}
	if p := d.attempt(time.Hour, refused); !p.Wake.Equal(start.Add(time.Hour)) {
		t.Errorf("the next plan is at %v", p.Wake)
	}
	p := d.at(time.Hour)
	if p.Acts() || p.Stored.Status.Phase != v1alpha1.PhaseBlocked || p.Stored.Status.Finalizers[0].State != v1alpha1.FinalizerWaiting {
		t.Errorf("at once: %+v", p)
	}
	if p = d.at(p.Wake.Sub(start)); len(p.Releases) != 1 || p.Status.Blocker != nil {
		t.Errorf("later: %+v", p)
	}
}
