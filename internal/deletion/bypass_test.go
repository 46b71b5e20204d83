package deletion_test

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/test/fixture"
)

// deadEnd is the result of a write that an uninstalled operator's webhook refuses.
var deadEnd = bypass.Outcome{
	Err:     errors.New("failed calling webhook"),
	Refused: true,
	Blocker: &v1alpha1.Blocker{Reason: v1alpha1.BlockedDeadWebhook},
	Webhooks: []bypass.Webhook{{
		Configuration:  &object.Resource{Plural: "validatingwebhookconfigurations"},
		Object:         "guard",
		Name:           "guard.example.com",
		Groups:         []string{"cache.example.com"},
		ServiceMissing: true,
	}},
}

// shape names the types of the next plan's writes.
func (d *scenario) shape(elapsed time.Duration) string {
	var names []string
	plan := deletion.Decide(&d.Snapshot, start.Add(elapsed))
	for _, write := range plan.Writes() {
		names = append(names, reflect.TypeOf(write).Name())
	}
	return strings.Join(names, " ")
}

func TestDeadWebhookIsPassedOnlyOnceItIsOnTheRecordAndOnlyWhileItIsKnownToBeDead(t *testing.T) {
	d := waiting(goneOperator)
	if p := d.answer(time.Hour, failing[deletion.Release](deadEnd)); p.Status.Blocker != nil {
		t.Errorf("reported before a bypass was tried: %+v", p.Status)
	}
	if got := d.shape(time.Hour + time.Second); got != "StoreManifest StoreRecord Exempt Release" {
		t.Errorf("then: %s", got)
	}
	if got := d.shape(time.Hour + time.Minute); got != "StoreManifest StoreRecord Release" {
		t.Errorf("much later: %s", got)
	}
	if p := d.answer(time.Hour+time.Second, failing[deletion.StoreRecord](denied)); p.Acts() {
		t.Errorf("without a record: %+v", p.Writes)
	}
}

func TestBypassThatNeverWorksIsReportedAsABlocker(t *testing.T) {
	d := waiting(goneOperator)
	for i := range 12 {
		d.answer(time.Hour+time.Duration(i)*time.Second, failing[deletion.Release](deadEnd))
	}
	if d.Previous.Phase != v1alpha1.PhaseBlocked {
		t.Errorf("got %+v", d.Previous)
	}
}

func TestLivingOwnerIsDeletedOnlyIfADeadWebhookKeepsItsNamespacesDeletionFromIt(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(*scenario)
		dryRun  bypass.Outcome
		want    string
	}{
		"a dead webhook": {func(*scenario) {}, deadEnd, "StoreRecord Exempt DeleteOwner"},
		"no refusal":     {func(*scenario) {}, bypass.Outcome{}, "DryRun"},
		"a denial":       {func(*scenario) {}, denied, "DryRun"},
		"a pause":        {func(d *scenario) { d.change(pausedMark) }, deadEnd, "StoreRecord DryRun"},
		"no bypass": {
			func(d *scenario) { d.set("bypass-dead-webhooks=false") }, deadEnd, "StoreRecord DryRun",
		},
		"a living namespace":   {func(d *scenario) { d.Namespace.Deleted = time.Time{} }, deadEnd, ""},
		"a namespace namesake": {func(d *scenario) { d.change(fixture.Created(start.Add(time.Second))) }, deadEnd, ""},
	} {
		d := newDeletion(theirs).change(fixture.Deleted(time.Time{}))
		d.Namespace.Deleted = start
		c.arrange(d)
		d.answer(time.Minute, failing[deletion.DryRun](c.dryRun))
		if got := d.shape(time.Minute + time.Second); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestFailedPlanIsRecordedAtOnceAndTriedAgainLater(t *testing.T) {
	d := waiting(goneOperator)
	refused := denied
	refused.Blocker = &v1alpha1.Blocker{Reason: v1alpha1.BlockedWebhookDenied}
	if p := d.attempt(time.Hour, refused); !p.Wake.Equal(start.Add(time.Hour)) {
		t.Errorf("the next plan is at %v", p.Wake)
	}
	p := d.at(time.Hour)
	stored := p.Stored.Status
	if p.Acts() || stored.Phase != v1alpha1.PhaseBlocked || stored.Finalizers[0].State != v1alpha1.FinalizerWaiting {
		t.Errorf("at once: %+v", p)
	}
	p = d.at(p.Wake.Sub(start))
	if len(p.Releases) != 1 || p.Status.Blocker != nil {
		t.Errorf("later: %+v", p)
	}
}

func TestForegroundDeletionIsLeftOnlyWhenNothingElseHoldsOrObjects(t *testing.T) {
	foreground := func() *scenario { return newDeletion().change(fixture.Finalizers("foregroundDeletion")) }
	if !deletion.MayLeaveForeground(&foreground().Snapshot) {
		t.Error("refused although only the garbage collector holds the owner")
	}
	for name, d := range map[string]*scenario{
		"an operator's finalizer": newDeletion().change(fixture.Finalizers("foregroundDeletion", theirs)),
		"an orphan request":       newDeletion().change(fixture.Finalizers("orphan")),
		"a pause":                 foreground().change(pausedMark),
		"no collection":           foreground().set("collect-dependents=false"),
		"no releases":             foreground().set("release-finalizers=false"),
	} {
		if deletion.MayLeaveForeground(&d.Snapshot) {
			t.Errorf("allowed in spite of %s", name)
		}
	}
}

// Another deletion's exemption may let the write through, which no record would then tell of.
func TestDependentBehindADeadWebhookIsNotDeletedWithoutARecord(t *testing.T) {
	d := newDeletion().with(labelled("conf"))
	d.Owner.Gone = true
	d.attempt(0, deadEnd)
	d.attempt(time.Hour, deadEnd)
	if p := d.answer(time.Hour+2*time.Second, failing[deletion.StoreRecord](denied)); p.Acts() {
		t.Errorf("got %+v", p.Writes)
	}
}
