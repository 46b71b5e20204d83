package deletion_test

import (
	"errors"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/test/fixture"
)

var volume = fixture.Object(fixture.PVC, "shop/data", fixture.References(memcached.AsOwner()))

func (d *scenario) withVolume(changes ...fixture.Change) *scenario {
	stake := deletion.Stake{Meta: fixture.With(volume, changes...), Through: []types.UID{memcached.UID}}
	d.Stakes = map[types.UID][]deletion.Stake{memcached.UID: {stake}}
	return d
}

// failing gives the writes of one type a result, and lets all others go through.
func failing[W deletion.Write](result bypass.Outcome) func(deletion.Write) bypass.Outcome {
	return func(write deletion.Write) bypass.Outcome {
		if _, fails := write.(W); fails {
			return result
		}
		return bypass.Outcome{}
	}
}

func TestClaimIsDetachedBeforeAReleaseUnlessItWasAskedToGo(t *testing.T) {
	for name, c := range map[string]struct {
		d        *scenario
		detached bool
	}{
		"by default":  {waiting(goneOperator).withVolume(), true},
		"named":       {waiting(goneOperator, "extra-dependents=pvc").withVolume(), false},
		"keep-marked": {waiting(goneOperator, "extra-dependents=pvc").withVolume(keepMark), true},
		"keep-if":     {waiting(goneOperator, "extra-dependents=pvc", "keep-if=true").withVolume(), true},
	} {
		p := c.d.at(time.Hour)
		_, detached := p.Writes[0].(deletion.Detach)
		kept := entryOf(p.Stored.Status, volume).Outcome == v1alpha1.OutcomeKept
		if detached != c.detached || len(p.Releases) != 1 || kept != c.detached {
			t.Errorf("%s: got %+v", name, p)
		}
	}
}

func TestNothingIsReleasedOrCalledKeptIfTheClaimsAreOutOfReach(t *testing.T) {
	p := waiting(goneOperator).withVolume().answer(time.Hour, failing[deletion.Detach](denied))
	if len(p.Releases)+len(p.Status.Dependents) > 0 || p.Status.Finalizers[0].State != v1alpha1.FinalizerWaiting {
		t.Errorf("a refused write: %+v", p)
	}
	d := waiting(goneOperator)
	d.StakesUnread = &deletion.Failure{
		Err:     errors.New("forbidden"),
		Blocker: &v1alpha1.Blocker{Reason: v1alpha1.BlockedForbidden},
	}
	if p := d.at(time.Hour); p.Acts() || p.Status.Phase != v1alpha1.PhaseBlocked {
		t.Errorf("a refused list: %+v", p)
	}
}

// search has the deletion find its stakes among some objects.
func (d *scenario) search(t *testing.T, objects ...*object.Meta) *scenario {
	t.Helper()
	stakes, err := d.FindStakes(world{objects: objects}, enforcing)
	if err != nil {
		t.Fatal(err)
	}
	d.Stakes = stakes
	return d
}

func TestVolumeStaysAttachedUntilItsSecretsAreDetached(t *testing.T) {
	p := waiting(goneOperator).search(t, volume, password).answer(time.Hour, failing[deletion.Detach](denied))
	if len(p.Writes) != 1 || p.Writes[0].Target().UID != password.UID {
		t.Errorf("got %+v", p)
	}
}

func TestDetachedSecretIsNoLongerCollectedWhateverTheRecordSays(t *testing.T) {
	unlinked := fixture.Object(fixture.Secret, "shop/annotated", namesCache)
	verdict := link.Decide(link.Input{Object: unlinked, Policies: enforcing, Owners: link.Owners{{Meta: memcached}}})
	for name, secret := range map[string]*object.Meta{
		"referenced": password,
		"annotated":  unlinked,
		"linked":     fixture.With(unlinked, fixture.Edited(verdict.Edit)),
		"both":       fixture.With(password, namesCache),
	} {
		d := waiting(goneOperator).search(t, volume, secret)
		after := fixture.With(secret, fixture.Edited(d.at(time.Hour).Writes[0].(deletion.Detach).Edit))
		ownership, belongs := link.OwnershipOf(after, d.Owner, nil, enforcing)
		if len(after.References) > 0 || link.Marked(after) || belongs && ownership.Against == "" {
			t.Errorf("%s: it is now %+v, with %+v", name, after, ownership)
		}
	}
}

func secretDependent() deletion.Dependent {
	d := referenced("password")
	d.Meta = password
	return d
}

func TestSecretThatComesAfterTheReleaseStaysWithTheVolume(t *testing.T) {
	d := waiting(goneOperator).search(t, volume)
	d.at(time.Hour)
	d.Stakes = nil

	p := d.change(fixture.Finalizers(ours)).with(secretDependent(), referenced("config")).at(time.Hour + time.Second)

	if len(p.Deletes) != 1 || len(p.Unlinks) != 1 || entryOf(p.Status, password).Reason != v1alpha1.ReasonVolume {
		t.Errorf("got %+v", p)
	}
}

func TestReleaseFromADependentKeepsItsVolumeAndTheOwnersSecrets(t *testing.T) {
	d := waiting(goneOperator)
	d.at(0)
	child := referenced("child", fixture.Finalizers(theirs), fixture.Deleted(start))
	claim := owned(fixture.PVC, "shop/deep", child.Meta)
	d.change(fixture.Finalizers()).with(child).Owner.Gone = true
	d.at(time.Second)

	p := d.with(child, secretDependent()).search(t, claim, password).at(time.Hour)

	if len(p.Releases) != 1 || len(p.Deletes) > 0 || len(p.Writes) != 3 || p.Status.Totals.Kept != 2 {
		t.Errorf("got %+v", p)
	}
}

func TestVolumeThatStaysAnywayIsOnRecordOnlyAfterARelease(t *testing.T) {
	servers := owned(link.StatefulSets, "shop/servers", memcached)
	left := owned(fixture.PVC, "shop/data-servers-0")
	for result, want := range map[*bypass.Outcome]v1alpha1.Outcome{{}: v1alpha1.OutcomeKept, &denied: ""} {
		p := waiting(goneOperator).search(t, servers, left).attempt(time.Hour, *result)
		if got := entryOf(p.Status, left).Outcome; got != want {
			t.Errorf("after %+v: got %q, want %q", result, got, want)
		}
	}
}

func TestClaimThatAReleaseKeptLosesItsLink(t *testing.T) {
	settings := []string{"extra-dependents=pvc", "keep-if=true"}
	policies := fixture.Policies(settings...)
	claim := fixture.Object(fixture.PVC, "shop/data", namesCache)
	verdict := link.Decide(link.Input{Object: claim, Policies: policies, Owners: link.Owners{{Meta: memcached}}})
	claim = fixture.With(claim, fixture.Edited(verdict.Edit))
	d := waiting(goneOperator, settings...)
	ownership, _ := link.OwnershipOf(claim, d.Owner, nil, policies)
	d.with(deletion.Dependent{Meta: claim, Ownership: ownership, Mode: d.Mode})
	d.Stakes = map[types.UID][]deletion.Stake{memcached.UID: {{Meta: claim}}}
	d.at(time.Hour)

	p := d.change(fixture.Finalizers(ours)).at(time.Hour + time.Second)

	if len(p.Unlinks) != 1 || link.Marked(fixture.With(claim, fixture.Edited(p.Unlinks[0].Edit))) {
		t.Errorf("got %+v", p)
	}
}

// A dependent that is not cached yet may have a volume in a namespace that the search does not know of.
func TestNothingIsReleasedBeforeTheDependentsAreListed(t *testing.T) {
	d := waiting(goneOperator)
	d.NotSynced = []string{"statefulsets.apps"}
	if p := d.at(time.Hour); len(p.Releases) > 0 || p.Wake.IsZero() {
		t.Errorf("releases %+v, and wakes at %v", p.Releases, p.Wake)
	}

	d.NotSynced = nil
	if p := d.at(time.Hour + time.Second); len(p.Releases) != 1 {
		t.Errorf("once all is listed: %s", p.Status.Message)
	}
}

// Only the record shows that a release has kept a volume.
func TestNoSecretIsDeletedWhileTheRecordCannotBeRead(t *testing.T) {
	secret := referenced("password")
	secret.Resource = fixture.Secret
	d := newDeletion().with(secret, referenced("config"))
	d.RecordUnread = true

	if p := d.at(0); len(p.Deletes) != 1 || p.Deletes[0].Name != "config" {
		t.Errorf("deletes %v", p.Deletes)
	}
}
