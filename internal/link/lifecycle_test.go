package link_test

import (
	"maps"
	"reflect"
	"testing"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/test/fixture"
)

func TestLinkIsWithdrawnWhenItsEvidenceGoesOrAKeepMarkComes(t *testing.T) {
	stored := linked("shop/conf", annotated)
	for name, change := range map[string]fixture.Change{
		"no evidence": fixture.NoAnnotation(v1alpha1.OwnerKey),
		"a keep mark": kept,
	} {
		expect(t, name+", at admission", newWorld().update(stored, fixture.With(stored, change)), "nothing")
		expect(t, name+", in the controller", newWorld().reconcile(fixture.With(stored, change)), "nothing")
	}
	other := fixture.With(stored, fixture.Annotation(v1alpha1.OwnerKey, region.Key().String()))
	const relinked = "reference link to north by annotation, references north"
	expect(t, "another owner", newWorld().update(stored, other), relinked)
}

func TestLinksFollowTheSettingsButOutlastBadOnes(t *testing.T) {
	for setting, want := range map[string]string{
		"mode=off":                      "nothing",
		"mode=audit":                    "nothing",
		"collect-dependents=false":      "nothing",
		"dependent-names={name}":        "nothing",
		"inject-owner-references=false": "label link to cache by rule",
		"dependent-names={nam}-*":       "reference link to cache by rule, references cache",
	} {
		expect(t, setting, newWorld(setting).reconcile(linked("shop/cache-conf", byOperator)), want)
	}
}

func TestCopyOfADependentIsNoDependent(t *testing.T) {
	w := newWorld()
	asSecret := func(m *object.Meta) { m.Resource = fixture.Secret }
	for name, copied := range map[string]*object.Meta{
		"in another namespace": fixture.With(linked("shop/conf", annotated), movedTo("depot", "conf")),
		"under another name":   fixture.With(linked("shop/conf", annotated), movedTo("shop", "conf-old")),
		"of another kind":      fixture.With(linked("shop/conf", annotated), asSecret),
		"with SDK annotations": fixture.With(linked("depot/conf", sdkAnnotated), movedTo("depot", "conf-old")),
	} {
		expect(t, name+", at admission", w.reconcile(w.create(copied, person)), "copy")
		expect(t, name+", in the controller", w.reconcile(w.reconcile(copied)), "copy")
	}
}

func TestCopyWithTheOperatorsReferenceLosesItAndIsNotLinked(t *testing.T) {
	m := configMap("depot/conf", controlledBy(cache))
	for writer, want := range map[string]string{person: "copy", operator: "label link to cache by reference"} {
		write := &link.Write{Username: writer}
		write.CopiedFrom = append(write.CopiedFrom, cache.UID)
		expect(t, writer, fixture.With(m, fixture.Edited(newWorld().decide(m, write).Edit)), want)
	}
}

func TestLinkLabelsThatAreNotSextonsAreDroppedWithAWarning(t *testing.T) {
	plain := configMap("shop/conf")
	forged := fixture.With(plain,
		fixture.Label(v1alpha1.OwnerUIDKey, string(cache.UID)),
		fixture.Label(v1alpha1.LinkKey, "label"),
	)
	for _, old := range []*object.Meta{nil, plain} {
		verdict := newWorld().decide(forged, &link.Write{Old: old, Username: person})
		expect(t, "forged", fixture.With(forged, fixture.Edited(verdict.Edit)), "nothing")
		if len(verdict.Warnings) != 1 {
			t.Errorf("warnings %q", verdict.Warnings)
		}
	}
	valid := fixture.With(plain, func(m *object.Meta) { m.Labels = linked("shop/conf", annotated).Labels })
	expect(t, "valid, but not stored", newWorld().update(plain, valid), "nothing")
}

func TestRestoredDependentIsLinkedAgainWhicheverComesFirst(t *testing.T) {
	backup := linked("shop/cache-conf")
	after := newWorld().with(reborn)
	const want = "reference link to reborn by rule, references reborn"
	expect(t, "owner first", after.create(backup, person), want)

	waiting := newWorld().with().create(backup, person)
	expect(t, "dependent first", waiting, "pending link to cache by rule")
	expectReport(t, newWorld().with(), waiting, v1alpha1.ReasonOwnerUnknown, "It stays")
	expect(t, "then the owner", after.reconcile(waiting), want)

	stored := linked("depot/conf", annotated)
	expect(t, "with the webhook down", after.reconcile(stored), "label link to reborn by annotation")
	updated := after.update(stored, fixture.With(stored, touched))
	expect(t, "which admission leaves to the controller", updated, "label link to cache by annotation")

	duringDeletion := newWorld().with(dying).create(backup, person)
	expect(t, "while the owner is being deleted", duringDeletion, "pending link to cache by rule")
}

func TestObjectThatIsYoungerThanItsOwnersDeletionWasRestoredAndNotDetached(t *testing.T) {
	stripped := fixture.With(linked("shop/conf", annotated), fixture.References())
	younger := fixture.With(stripped, fixture.Created(fixture.Now.Add(time.Minute)), func(m *object.Meta) {
		m.Managers = []object.Manager{{Name: "kubectl", LinkLabel: true}}
	})
	w := newWorld().with(reborn)
	w.owners = append(w.owners, link.Owner{Meta: dying}.AsGone(fixture.Now))
	expect(t, "older", w.reconcile(stripped), "detached")
	expect(t, "younger", w.reconcile(younger), "reference link to reborn by annotation, references reborn")
}

func TestLinkToAnUnknownOwnerIsWithdrawnWhenTheOwnersNamespaceOptsOut(t *testing.T) {
	w := newWorld().with()
	stored := linked("depot/conf", annotated)
	for name, c := range map[string]struct {
		namespace config.Namespace
		want      string
	}{
		"opted out":          {config.Namespace{Name: "shop"}, "nothing"},
		"yet to be restored": {config.Namespace{Name: "shop", Gone: true}, "label link to cache by annotation"},
	} {
		w.policies = w.policies.WithNamespace(c.namespace)
		expect(t, name, w.reconcile(stored), c.want)
	}
}

func TestGeneratedNameIsLinkedAndItsSiblingIsACopy(t *testing.T) {
	w := newWorld()
	admitted := w.create(configMap("shop/", annotated, func(m *object.Meta) { m.GenerateName = "conf-" }), person)
	stored := fixture.With(admitted, movedTo("shop", "conf-bcdfg"))
	expect(t, "as stored", stored, linkedByAnnotation)
	expect(t, "reconciled", w.reconcile(stored), linkedByAnnotation)
	expect(t, "a sibling", w.create(fixture.With(stored, movedTo("shop", "conf-hjklm")), person), "copy")
}

func TestDroppingOnlyTheReferenceDetachesForGood(t *testing.T) {
	w := newWorld()
	stored := linked("shop/conf", annotated)
	stripped := fixture.With(stored, fixture.References())
	if edit := w.decide(stripped, &link.Write{Old: stored, Username: person}).Edit; !edit.Empty() {
		t.Errorf("admission changes the write with which the garbage collector orphans: %+v", edit)
	}
	detached := w.reconcile(stripped)
	expect(t, "reconciled", w.reconcile(detached), "detached")
	expect(t, "written again", w.update(detached, fixture.With(detached, touched)), "detached")
	expect(t, "under a new owner", w.with(reborn).reconcile(detached), "detached")
	expect(t, "after a blind PUT", w.update(detached, configMap("shop/conf", annotated)), "detached")
	emptied := fixture.With(detached, fixture.Annotation(v1alpha1.UnlinkedKey, ""))
	expect(t, "with the mark emptied", w.update(detached, emptied), linkedByAnnotation)
	unmarked := fixture.With(detached, fixture.NoAnnotation(v1alpha1.UnlinkedKey))
	expect(t, "unmarked", w.reconcile(unmarked), linkedByAnnotation)
}

// With OwnerReferencesPermissionEnforcement, any difference would be refused.
func TestBlindPUTEndsWithTheStoredLabelsAndReferences(t *testing.T) {
	for name, desired := range map[string]*object.Meta{
		"a rule":                configMap("shop/cache-conf"),
		"an SDK":                configMap("depot/conf", sdkAnnotated),
		"a malformed reference": configMap("shop/conf", fixture.References(fixture.Malformed(cache))),
		"an illegal reference":  configMap("depot/conf", controlledBy(cache)),
	} {
		stored := newWorld().create(desired, operator)
		for circumstance, w := range map[string]world{
			"as a rule":          newWorld(),
			"restricted":         newWorld().restricted(),
			"under bad settings": newWorld("workers=many").restricted(),
		} {
			if got := w.update(stored, desired); got.Labels != stored.Labels || !sameReferences(got, stored) {
				t.Errorf("%s, %s: got %s, want %s", name, circumstance, summary(got), summary(stored))
			}
		}
	}
}

func sameReferences(a, b *object.Meta) bool {
	return len(a.References)+len(b.References) == 0 || reflect.DeepEqual(a.References, b.References)
}

func TestOperatorsOwnReferenceTakesOverFromALink(t *testing.T) {
	stored := linked("shop/cache-conf")
	got := newWorld().update(stored, fixture.With(stored, controlledBy(cache)))
	expect(t, "taken over", got, "references cache")
	expect(t, "after the opt-in", newWorld("mode=off").reconcile(got), "references cache")
}

func TestExistingRoleGetsOnlyAReferenceWhichIsTakenBackToo(t *testing.T) {
	role := newWorld().reconcile(fixture.Object(fixture.Role, "shop/reader", annotated))
	expect(t, "linked", role, "references cache")
	if role.Labels != "" {
		t.Errorf("Kubernetes would refuse the labels %q", role.Labels)
	}
	bare := object.Manager{Name: object.ReferenceOnlyManager}
	bare.References = append(bare.References, cache.UID)
	role = fixture.With(role, fixture.Managed(bare))
	expect(t, "at rest", newWorld().reconcile(role), "bare link to cache by itself, references cache")
	expect(t, "opted out", newWorld("mode=off").reconcile(role), "nothing")
}

func TestOrphaningOwnerGainsNoDependent(t *testing.T) {
	moving := fixture.Annotation("clusterctl.cluster.x-k8s.io/delete-for-move", "")
	for _, mark := range []fixture.Change{fixture.Finalizers("orphan"), moving} {
		w := newWorld().with(fixture.With(dying, mark))
		expect(t, "created", w.create(configMap("shop/cache-conf"), operator), "nothing")
		expect(t, "stored", w.reconcile(configMap("shop/conf", annotated)), "nothing")
	}
}

func TestOrphanThatIsStillLinkedIsNotGivenToANamesake(t *testing.T) {
	w := newWorld().with(reborn)
	w.owners = append(w.owners, link.Owner{Meta: dying, Gone: true, Orphaning: true})
	expect(t, "reconciled", w.reconcile(linked("depot/conf", annotated)), "label link to cache by annotation")
}

func TestChildOfAnOwnerThatHasJustGoneGetsNoStaleReference(t *testing.T) {
	w := newWorld()
	m := configMap("shop/cache-conf")
	w.owners = link.Owners{{Meta: dying, Gone: true}}
	expect(t, "by the operator", w.create(m, operator), "late link to cache by rule")
	expect(t, "by a person, for the next owner", w.create(configMap("shop/conf", annotated), person), "nothing")
	w.owners = append(w.owners, link.Owner{Meta: reborn})
	const relinked = "reference link to reborn by rule, references reborn"
	expect(t, "once there is a new owner", w.create(m, operator), relinked)
}

func TestErasingLeavesOnlyWhatOthersWrote(t *testing.T) {
	original := configMap("shop/conf", annotated, touched, fixture.Finalizers("example.com/x"),
		fixture.References(fixture.Controller(fixture.Object(fixture.Deployment, "shop/web"))))
	marked := fixture.With(newWorld().create(original, person), fixture.Finalizers(v1alpha1.Finalizer, "example.com/x"),
		fixture.Annotation(v1alpha1.AddedByKey, "[]"), fixture.Annotation(v1alpha1.UnlinkedKey, "copy"))
	if got := fixture.With(marked, fixture.Edited(link.Purge(marked))); !reflect.DeepEqual(got, original) {
		t.Errorf("got %+v, want %+v", *got, *original)
	}
}

func TestUpdateLinksToADyingOwnerOnlyIfItAdoptsTheObject(t *testing.T) {
	// The garbage collector may have orphaned this one before anybody watched.
	w := newWorld().with(dying)
	stripped := backupOf("cache")
	expect(t, "any update", w.update(stripped, fixture.With(stripped, touched)), "nothing")
	expect(t, "an adoption", w.update(configMap("shop/conf"), configMap("shop/conf", annotated)), linkedByAnnotation)
}

func TestRepairOutlastsAKeepMarkAndTheOperatorsNextPUT(t *testing.T) {
	desired := configMap("shop/conf", fixture.References(fixture.Malformed(cache)))
	stored := newWorld().create(desired, operator)
	if got := newWorld().restricted().update(stored, fixture.With(desired, kept)); !sameReferences(got, stored) {
		t.Errorf("references %+v", got.References)
	}
}

func TestKeepMarkDoesNotLetAnIllegalReferenceBackIn(t *testing.T) {
	desired := configMap("depot/conf", controlledBy(cache))
	stored := newWorld().create(desired, operator)
	expect(t, "Kubernetes would delete it at once", newWorld().update(stored, fixture.With(desired, kept)), "nothing")
}

func TestOrphanIsNotGivenToANamesakeButARestoredObjectIs(t *testing.T) {
	w := newWorld().with(reborn)
	stripped := fixture.With(linked("shop/conf", annotated), fixture.References())
	labelledBy := func(manager string) *object.Meta {
		return w.reconcile(fixture.With(stripped, fixture.Managed(object.Manager{Name: manager, LinkLabel: true})))
	}
	const relinked = "reference link to reborn by annotation, references reborn"
	expect(t, "orphaned", labelledBy(v1alpha1.FieldManager), "detached")
	expect(t, "applied from an export", labelledBy("kubectl-create"), relinked)
	byVelero := fixture.With(stripped, fixture.Label(config.VeleroRestoreLabel, "nightly"))
	expect(t, "restored by Velero", w.reconcile(byVelero), relinked)
}

// These values are on objects in clusters and in backups. A Sexton that wrote
// others would take every existing dependent for a copy.
func TestLinkLabelsNeverChange(t *testing.T) {
	const (
		uid     = "0b5c7a1e-6f2d-4c3b-9a8e-1d2f3a4b5c6d"
		digests = ".6469ba5a.2b804f108088e9c2."
	)
	owner := fixture.With(cache, fixture.UID(uid))
	w := newWorld().with(owner)
	duringDeletion := w.with(fixture.With(owner, deletion))
	beside := w.create(configMap("shop/conf", annotated), operator)
	generated := configMap("shop/", func(m *object.Meta) { m.GenerateName = "cache-" })
	illegal := configMap("depot/conf", fixture.References(owner.AsOwner()))
	elsewhere := configMap("depot/conf", annotated)
	for want, m := range map[string]*object.Meta{
		"reference.annotation" + digests + "5c03e68a5185": beside,
		"reference.rule" + digests + "610879863917":       w.create(generated, operator),
		"label.sdk" + digests + "5442d95516fb":            w.create(configMap("depot/conf", sdkAnnotated), operator),
		"label.reference" + digests + "bf87d3108190":      w.create(illegal, operator),
		"late.annotation" + digests + "16cc67ecb7e1":      duringDeletion.create(elsewhere, operator),
		"pending.annotation" + digests + "79fcc8230b2f":   w.with().create(beside, operator),
	} {
		got := maps.Collect(m.Labels.All())
		wantLabels := map[string]string{"sexton.dev/owner-uid": uid, "sexton.dev/link": want}
		if !maps.Equal(got, wantLabels) || len(link.Of(m)) != 1 {
			t.Errorf("labels %q, read as %+v; want the link %s", got, link.Of(m), want)
		}
	}
}

func TestFurtherOwnersAreNumberedForGood(t *testing.T) {
	child := newWorld().create(backupOf("", twoParents), person)
	labels := maps.Collect(child.Labels.All())
	first := labels["sexton.dev/owner-uid"] == string(cache.UID)
	second := labels["sexton.dev/owner-uid.2"] == string(region.UID) && labels["sexton.dev/link.2"] != ""
	if len(labels) != 4 || !first || !second {
		t.Errorf("labels %q", labels)
	}
}
