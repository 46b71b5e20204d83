package deletion_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	clocktesting "k8s.io/utils/clock/testing"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/store"
	"sexton.dev/sexton/test/fixture"
)

func TestSlowStepsLeaveTheRateOfReleasesAsItIs(t *testing.T) {
	const perSecond = 10
	var others []*object.Meta
	for i := range 3 * perSecond {
		at := fmt.Sprint("shop/other-", i)
		other := fixture.Object(fixture.Memcached, at, fixture.Deleted(longAgo), fixture.Finalizers(theirs))
		others = append(others, other)
	}
	unheld := fixture.Object(fixture.Memcached, "shop/unheld", fixture.Deleted(longAgo), fixture.Finalizers(ours))
	now := clocktesting.NewFakeClock(time.Now())
	s := newTimedEnv(t, now, 0, append(others, stuck, unheld)...)
	stepAll := func(owners []*object.Meta) {
		for _, owner := range owners {
			s.Fail("PATCH memcacheds/" + owner.Name) // It may have happened, so it counts.
			s.stepOf(owner.UID)
		}
	}
	// While one step is under way, others use up the allowance. It then fails, and gives back its own release.
	s.runner.Approve = func([]deletion.Write) error {
		s.runner.Approve = nil
		now.Step(time.Minute)
		stepAll(others[:perSecond])
		s.Fail("GET memcacheds/cache")
		return nil
	}
	s.step()
	// Another has nothing to release, and read the clock long before it planned.
	now.Step(-time.Minute)
	stepAll([]*object.Meta{unheld})
	now.Step(time.Minute)
	stepAll(others[perSecond:])

	announcesNothing := func(w fixture.Write) bool { return !strings.Contains(w.Body, `"Releasing"`) }
	releases := slices.DeleteFunc(s.Writes(), announcesNothing)
	if len(releases) != perSecond+1 {
		t.Errorf("%d releases in one instant, at %d a second", len(releases), perSecond)
	}
}

// Kubernetes keeps an Event for an hour.
func TestEventOfADeletionThatStaysStuckIsRepeatedEveryHalfHour(t *testing.T) {
	for name, owner := range map[string]*object.Meta{"blocked": stuck, "held": fixture.With(stuck, pausedMark)} {
		now := clocktesting.NewFakeClock(time.Now())
		s := newTimedEnv(t, now, 0, owner)
		s.Fail("GET persistentvolumeclaims")
		sent := 0
		s.runner.Events.Echo = func(string) { sent++ }

		for range 12 {
			s.step()
			now.Step(10 * time.Minute)
		}

		if sent != 4 {
			t.Errorf("%s: %d Events in two hours, want 4", name, sent)
		}
	}
}

func TestEveryWriteCarriesTheUIDAndVersionThatItWasDecidedOn(t *testing.T) {
	s := newEnv(t, dying, child)
	if got := s.step(); !slices.Equal(got, []string{deleteChild, patchOwner}) {
		t.Fatalf("writes %q", got)
	}
	for i, m := range []*object.Meta{child, dying} {
		var body struct{ Preconditions, Metadata metav1.ObjectMeta }
		err := json.Unmarshal([]byte(s.Writes()[i].Body), &body)
		guard := []metav1.ObjectMeta{body.Preconditions, body.Metadata}[i]
		if err != nil || guard.UID != m.UID || guard.ResourceVersion != m.ResourceVersion {
			t.Errorf("unguarded: %+v, %v", s.Writes()[i], err)
		}
	}
}

func TestReleaseIsStoredFirstOrDoesNotHappen(t *testing.T) {
	s := newEnv(t, stuck, child)
	got := s.step()
	inOrder := len(got) >= 4 && got[0] == "POST cleanups" && got[1] == "POST secrets" && got[3] == patchOwner
	if !inOrder || slices.Contains(got, deleteChild) {
		t.Fatalf("writes %q", got)
	}
	first := s.Writes()[0].Body
	record := s.Writes()[2].Body
	release := s.Writes()[3].Body
	announced := strings.Contains(record, `"Releasing"`) && strings.Contains(record, `"manifestSecret"`)
	if strings.Contains(first, `"Releasing"`) || !announced ||
		!strings.Contains(release, `"finalizers":["`+ours+`"]`) {
		t.Errorf("first record %s\nrecord %s\nrelease %s", first, record, release)
	}

	s = newEnv(t, stuck, child)
	s.Fail("POST secrets")
	if !slices.Equal(s.step(), []string{"POST cleanups"}) {
		t.Errorf("without a manifest: %+v", s.Writes())
	}

	s = newEnv(t, stuck, child)
	s.Fail("POST cleanups")
	if len(s.step()) > 0 {
		t.Errorf("without a record: %+v", s.Writes())
	}
}

func TestFailingLookUpForADependentDoesNotTrapItsOwner(t *testing.T) {
	shared := fixture.Object(fixture.ConfigMap, "depot/conf", fixture.Created(longAgo.Add(time.Minute)),
		fixture.Annotation(config.SDKType, "Memcached.cache.example.com"),
		fixture.Annotation(config.SDKResource, "shop/cache"))
	s := newEnv(t, dying, shared)
	s.Fail("GET memcacheds")
	if got := s.step(); !slices.Equal(got, []string{"POST cleanups", patchOwner}) {
		t.Errorf("writes %q", got)
	}
}

// overrun is a clock on which any wait has taken an hour.
type overrun struct{ clock.RealClock }

func (overrun) Since(time.Time) time.Duration { return time.Hour }

func TestDeletesThatUseUpTheTimeoutLeaveTimeForTheReleases(t *testing.T) {
	held := fixture.With(child, fixture.Deleted(longAgo), fixture.Finalizers(theirs))
	slow := fixture.Object(fixture.ConfigMap, "shop/slow", fixture.References(fixture.Controller(living)))
	s := newTimedEnv(t, overrun{}, 0, fixture.With(dying, addedByOperator), held, slow)
	if got := s.step(); !slices.Contains(got, "PATCH configmaps/conf") {
		t.Errorf("writes %q", got)
	}
}

func TestBacklogOfReleasesSharesTheSearchForData(t *testing.T) {
	api := fixture.NewAPI(t)
	api.Define(fixture.Definition(fixture.Backup))
	var owners []*object.Meta
	for i := range 20 {
		at := fmt.Sprint("shop/cache", i)
		owner := fixture.Object(fixture.Memcached, at, fixture.Deleted(fixture.Now), fixture.Finalizers(theirs))
		child := fixture.Object(fixture.Backup, at, fixture.References(owner.AsOwner()))
		ofChild := fixture.References(child.AsOwner())
		api.Put(owner, child, fixture.Object(fixture.PVC, at, ofChild), fixture.Object(fixture.Secret, at, ofChild))
		owners = append(owners, owner)
	}
	var reads atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "/namespaces/shop/") {
			reads.Add(1)
		}
		api.ServeHTTP(w, r)
	}))
	defer server.Close()
	clients, err := kube.New(&rest.Config{Host: server.URL, QPS: -1})
	if err != nil {
		t.Fatal(err)
	}
	now := clocktesting.NewFakeClock(fixture.Now)
	reader := newReader(store.New(clients, config.Options{}, now), now)
	if err := reader.Settings.Load(t.Context()); err != nil {
		t.Fatal(err)
	}

	for _, owner := range owners {
		query := deletion.Query{Owner: link.Owner{Meta: owner}, Stakes: true}
		s, err := reader.Snapshot(t.Context(), query, kube.Cached)
		if err != nil || len(s.Stakes[owner.UID]) != 2 {
			t.Fatalf("want the claim and the Secret of %s, got %+v and %v", owner, s, err)
		}
	}

	if got := reads.Load(); got != 6 {
		t.Errorf("%d reads, want one list each of claims, Secrets, children, owners, Roles and RoleBindings", got)
	}
}
