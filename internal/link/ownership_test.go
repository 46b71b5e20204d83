package link_test

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/test/fixture"
)

func TestOwnershipSaysHowAnObjectBelongsToADyingOwner(t *testing.T) {
	w := newWorld().with(dying, sibling, region)
	check := func(name string, m *object.Meta, want link.Ownership) {
		t.Helper()
		got, belongs := link.OwnershipOf(m, link.Owner{Meta: dying}, w.owners, w.policies)
		if diff := cmp.Diff(want, got); diff != "" || !belongs {
			t.Errorf("%s: tied %t (-want +got):\n%s", name, belongs, diff)
		}
	}
	check("a correct reference", configMap("shop/conf", controlledBy(cache)),
		link.Ownership{Evidence: v1alpha1.EvidenceReference, Referenced: true, Followed: true})
	check("a malformed reference", configMap("shop/conf", fixture.References(fixture.Malformed(cache))),
		link.Ownership{Evidence: v1alpha1.EvidenceReference, Referenced: true})
	check("a reference link", linked("shop/conf", annotated),
		link.Ownership{Evidence: v1alpha1.EvidenceAnnotation, Linked: true, Referenced: true, Followed: true})
	check("a label link", linked("depot/conf", annotated),
		link.Ownership{Evidence: v1alpha1.EvidenceAnnotation, Linked: true})
	check("a link made after the deletion",
		w.create(configMap("depot/conf", annotated, fixture.Created(fixture.Now)), operator),
		link.Ownership{Evidence: v1alpha1.EvidenceAnnotation, Linked: true, LinkedAfterDeletion: true})
	check("no link yet", configMap("shop/cache-conf", byOperator),
		link.Ownership{Evidence: v1alpha1.EvidenceRule})

	check("an SDK child named for the owner", configMap("depot/cache-conf", sdkAnnotated),
		link.Ownership{Evidence: v1alpha1.EvidenceSDK})
	check("an SDK child named for its namespace", configMap("depot/conf.shop", sdkAnnotated),
		link.Ownership{Evidence: v1alpha1.EvidenceSDK})
	check("an SDK child named for neither", configMap("depot/memcached-shopping", sdkAnnotated),
		link.Ownership{Evidence: v1alpha1.EvidenceSDK, MaybeShared: true})
}

func TestOwnershipWeighsTheEvidenceAgainBeforeAnythingIsDeleted(t *testing.T) {
	w := newWorld().with(dying, sibling, region)
	byLabel := linked("depot/conf", annotated)
	byReference := linked("shop/conf", annotated)
	malformed := fixture.References(fixture.Malformed(cache))
	markedAsCopy := fixture.Annotation(v1alpha1.UnlinkedKey, "copy")
	noEvidence := fixture.NoAnnotation(v1alpha1.OwnerKey)
	for name, c := range map[string]struct {
		object *object.Meta
		want   v1alpha1.Reason
	}{
		"a keep mark on a link":      {fixture.With(byLabel, kept), v1alpha1.ReasonKeepMark},
		"a keep mark on a reference": {configMap("shop/conf", kept, malformed), v1alpha1.ReasonKeepMark},
		"a copy":                     {fixture.With(byLabel, movedTo("depot", "conf-old")), v1alpha1.ReasonCopy},
		"a copy with the reference":  {fixture.With(byReference, movedTo("shop", "conf-old")), v1alpha1.ReasonCopy},
		"a marked copy":              {configMap("depot/conf", annotated, markedAsCopy), v1alpha1.ReasonCopy},
		"evidence that has gone":     {fixture.With(byLabel, noEvidence), v1alpha1.ReasonDetached},
		"a stripped reference":       {fixture.With(byReference, fixture.References()), v1alpha1.ReasonDetached},
		"a user's object":            {configMap("shop/cache-conf"), v1alpha1.ReasonCreatorUnknown},
		"two matches of the rule":    {configMap("shop/cache-2-conf", byOperator), v1alpha1.ReasonSeveralOwners},
		"two fields and no link yet": {backupOf("", twoParents), v1alpha1.ReasonSeveralOwners},
	} {
		got, belongs := link.OwnershipOf(c.object, link.Owner{Meta: dying}, w.owners, w.policies)
		if !belongs || got.Against != c.want {
			t.Errorf("%s: got %+v, %t; want %s against it", name, got, belongs, c.want)
		}
	}
}

func TestOtherOwnersDependentsAndRestoredOnesAreNotItsOwn(t *testing.T) {
	w := newWorld()
	successor := newWorld().with(reborn)
	owner := link.Owner{Meta: dying, Gone: true}
	for name, m := range map[string]*object.Meta{
		"no evidence":                  configMap("shop/conf"),
		"linked to a namesake":         successor.create(configMap("depot/conf", annotated), person),
		"referencing a namesake":       configMap("shop/cache-conf", byOperator, controlledBy(reborn)),
		"waiting for the next owner":   configMap("shop/conf", annotated, fixture.Created(fixture.Now)),
		"restored through the webhook": w.with().create(linked("depot/conf", annotated), person),
		"restored past the webhook":    fixture.With(linked("depot/conf", annotated), fixture.Created(fixture.Now)),
	} {
		if ownership, belongs := link.OwnershipOf(m, owner, successor.owners, w.policies); belongs {
			t.Errorf("%s: got %+v", name, ownership)
		}
	}
}

func TestWitnessSpeaksOnlyForWhatCarriesSextonsOwnLink(t *testing.T) {
	owner := link.Owner{Meta: dying, Gone: true, Witnessed: true}
	for m, want := range map[*object.Meta]bool{
		linked("depot/linked", annotated):                 true,
		configMap("shop/named", annotated):                false,
		configMap("shop/cache-conf", byOperator):          false,
		configMap("shop/referenced", controlledBy(cache)): false,
	} {
		if ownership, belongs := link.OwnershipOf(m, owner, nil, newWorld().policies); belongs != want {
			t.Errorf("%s: got %+v, %t", m, ownership, belongs)
		}
	}
}

func TestOwnershipSaysWhetherItRestsOnSettingsThatCameAfterTheOwnerWent(t *testing.T) {
	today := fixture.Policies("extra-dependents=pvc")
	pvc := fixture.Object(fixture.PVC, "shop/data", annotated)
	for name, c := range map[string]struct {
		then *config.Set
		want bool
	}{
		"the same":           {today, false},
		"a shorter list":     {fixture.Policies(), true},
		"no collection":      {fixture.Policies("extra-dependents=pvc", "collect-dependents=false"), true},
		"audit mode":         {fixture.Policies("extra-dependents=pvc", "mode=audit"), true},
		"a keep-if":          {fixture.Policies("extra-dependents=pvc", "keep-if=true"), true},
		"none that is known": {nil, true},
	} {
		owner := link.Owner{Meta: dying, Gone: true, Settings: c.then}
		ownership, belongs := link.OwnershipOf(pvc, owner, nil, today)
		if !belongs || ownership.SettingsChangedSince != c.want {
			t.Errorf("%s: got %+v, %t", name, ownership, belongs)
		}
	}
}

func TestKeepIfKeepsUnlessThisVeryExpressionWasFoundFalse(t *testing.T) {
	const expression = "self.spec.keep"
	policies := fixture.Policies("keep-if=" + expression)
	for found, want := range map[string]v1alpha1.Reason{
		expression:        "",
		"":                v1alpha1.ReasonKeepMark,
		"self.spec.other": v1alpha1.ReasonKeepMark,
	} {
		owner := link.Owner{Meta: fixture.With(dying, func(m *object.Meta) { m.FalseKeepIf = found })}
		ownership, _ := link.OwnershipOf(linked("depot/conf", annotated), owner, nil, policies)
		if ownership.Against != want {
			t.Errorf("with %q found false: got %+v", found, ownership)
		}
	}
}

func TestObjectFromTheSecondOfTheDeletionCountsOnlyIfItsOwnerOutlastedIt(t *testing.T) {
	m := configMap("shop/conf", annotated, fixture.Created(dying.Deleted))
	for lasted, want := range map[time.Duration]bool{
		time.Second:     false,
		2 * time.Second: false,
		3 * time.Second: true,
	} {
		owner := link.Owner{Meta: dying, Gone: true, GoneAt: dying.Deleted.Add(lasted)}
		if _, belongs := link.OwnershipOf(m, owner, nil, newWorld().policies); belongs != want {
			t.Errorf("an owner that lasted %v: tied %t", lasted, belongs)
		}
	}
}
