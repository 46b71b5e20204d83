package plan_test

import (
	"errors"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/test/fixture"
)

var volume = fixture.Object(fixture.Claim, "shop/data", fixture.References(cache.AsOwner()))

func (d *deletion) withVolume(changes ...fixture.Change) *deletion {
	d.Claims = map[types.UID][]plan.Claim{cache.UID: {{Meta: fixture.With(volume, changes...), Through: []types.UID{cache.UID}}}}
	return d
}

// failing gives the writes of one type a result, and lets all others go through.
func failing[W plan.Write](result plan.Result) func(plan.Write) plan.Result {
	return func(write plan.Write) plan.Result {
		if _, fails := write.(W); fails {
			return result
		}
		return plan.Result{}
	}
}

func TestClaimIsDetachedBeforeAReleaseUnlessItWasAskedToGo(t *testing.T) {
	for name, c := range map[string]struct {
		d        *deletion
		detached bool
	}{
		"by default":  {waiting(goneOperator).withVolume(), true},
		"named":       {waiting(goneOperator, "extra-dependents=pvc").withVolume(), false},
		"keep-marked": {waiting(goneOperator, "extra-dependents=pvc").withVolume(fixture.Annotation(v1alpha1.KeepKey, "true")), true},
		"keep-if":     {waiting(goneOperator, "extra-dependents=pvc", "keep-if=true").withVolume(), true},
	} {
		p := c.d.at(time.Hour)
		_, detached := p.Writes[0].(plan.Detach)
		if detached != c.detached || len(p.Releases) != 1 || (entryOf(p.Stored.Status, volume).Outcome == v1alpha1.OutcomeKept) != c.detached {
			t.Errorf("%s: got %+v", name, p)
		}
	}
}

func TestNothingIsReleasedOrCalledKeptIfTheClaimsAreOutOfReach(t *testing.T) {
	if p := waiting(goneOperator).withVolume().answer(time.Hour, failing[plan.Detach](denied)); len(p.Releases)+len(p.Status.Dependents) > 0 ||
		p.Status.Finalizers[0].State != v1alpha1.FinalizerWaiting {
		t.Errorf("a refused write: %+v", p)
	}
	d := waiting(goneOperator)
	d.ClaimsUnread = &plan.Failure{Err: errors.New("forbidden"), Blocker: &v1alpha1.Blocker{Reason: v1alpha1.BlockedForbidden}}
	if p := d.at(time.Hour); p.Acts() || p.Status.Phase != v1alpha1.PhaseBlocked {
		t.Errorf("a refused list: %+v", p)
	}
}

func TestClaimsGoWithAnOwnerThroughItsDescendantsButNotThroughAPod(t *testing.T) {
	child := func(resource *object.Resource, name string, owner *object.Meta) *object.Meta {
		return fixture.Object(resource, "shop/"+name, fixture.References(owner.AsOwner()))
	}
	servers := child(fixture.Deployment, "servers", cache)
	pod := child(&object.Resource{Version: "v1", Plural: "pods", Kind: "Pod", Namespaced: true}, "server", servers)
	stranger := fixture.Object(fixture.Deployment, "shop/stranger")
	claims := []*object.Meta{volume, child(fixture.Claim, "indirect", servers), child(fixture.Claim, "scratch", pod), child(fixture.Claim, "strangers", stranger)}

	got := plan.ClaimsOf(cache, claims, func(*object.Meta) []*object.Meta { return []*object.Meta{servers, pod, stranger} })

	if len(got) != 2 || got[0].Name != "data" || got[1].Name != "indirect" {
		t.Errorf("got %v", got)
	}
}
