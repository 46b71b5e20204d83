package e2e

import (
	"strings"
	"testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// copiesOf copies each dependent, with all its metadata, to another namespace and to another name.
func (s memcachedShop) copiesOf(f *families, namespace string, edits ...harness.Edit) []*harness.Object {
	var copies []*harness.Object
	for _, child := range f.children {
		for _, move := range []harness.Edit{
			movedTo(namespace, child.GetName()),
			movedTo(child.GetNamespace(), child.GetName()+"-copy"),
		} {
			copies = append(copies, s.Create(asExported(child, append(edits, move)...)))
		}
	}
	return copies
}

func TestCopyOfADependentIsNotADependent(t *testing.T) {
	withBothLinks(t, harness.Shared, func(t *testing.T, s memcachedShop) {
		s.AwaitCollector(s.memcached)
		f := s.linkedFamilies("a", s.owner)

		copies := s.copiesOf(f, s.Namespace("apps"))

		expectFreeOfSexton(t, copies...)
		for _, object := range copies {
			s.Update(object, harness.Label("touched", "true"))
		}
		s.deleteEach(f.owners)
		s.AwaitGone(f.all()...)
		s.Survive(copies...)
	})
}

func TestCopyOfASecretWithItsOperatorsReferenceIsNotADependent(t *testing.T) {
	s := openShop(harness.Shared(t))
	s.AwaitCollector(s.memcached)
	cache := s.owner("cache")
	original := s.operator.Create(harness.Secret(s.namespace, "cache-password", blockingReferenceTo(cache)))

	copied := s.Create(asExported(original, movedTo(s.Namespace("apps"), original.GetName())))

	s.Survive(copied, original)
	s.Delete(cache)
	s.AwaitGone(cache, original)
	s.Survive(copied)
}

func TestCopyMadeWhileSextonIsDownIsNotADependent(t *testing.T) {
	s := openShop(harness.Interruptible(t), childrenByName, labelLinksOnly)
	living, deleted := s.linkedFamilies("living", s.owner), s.linkedFamilies("deleted", s.owner)
	both, apps := joined(living, deleted), s.Namespace("apps")
	s.awaitLinks(both)
	var copies []*harness.Object

	s.WhileSextonIsDown(func() {
		copies = s.copiesOf(both, apps)
		s.deleteEach(deleted.owners)
	})

	s.awaitFreeOfSexton(copies...)
	s.deleteEach(living.owners)
	s.AwaitGone(both.all()...)
	s.Survive(copies...)
}

func TestLinkLabelsThatAreNotSextonsAreDroppedWithAWarning(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName, labelLinksOnly)
	editor := s.Account(s.namespace, "editor")
	editor.Grant(s.namespace, harness.Rights("", "configmaps,secrets", "get", "create", "update"))
	cache := s.owner("cache")
	child := s.child("cache-settings")
	labelled := func(o *harness.Object) { o.SetLabels(child.GetLabels()) }
	uidOnly := harness.Label(v1alpha1.OwnerUIDKey, string(cache.GetUID()))

	// A link that was withdrawn leaves labels that once were valid for this very object.
	former := s.Create(harness.ConfigMap(s.namespace, "former", harness.NamesOwner(cache)))
	s.Update(former, harness.Annotation(v1alpha1.OwnerKey, ""))
	s.awaitFreeOfSexton(former)
	written := []*harness.Object{editor.Update(former, func(o *harness.Object) { o.SetLabels(former.GetLabels()) })}
	expectFreeOfSexton(t, written...)

	for _, write := range []func() *harness.Object{
		func() *harness.Object { return editor.Create(harness.ConfigMap(s.namespace, "created", uidOnly)) },
		func() *harness.Object {
			return editor.Update(s.Create(harness.ConfigMap(s.namespace, "uid-only")), uidOnly)
		},
		func() *harness.Object {
			return editor.Update(s.Create(harness.ConfigMap(s.namespace, "both")), labelled)
		},
		func() *harness.Object {
			return editor.Update(s.Create(harness.Secret(s.namespace, child.GetName())), labelled)
		},
	} {
		object := write()
		expectFreeOfSexton(t, object)
		expectMention(t, "the warning about "+object.GetName(), strings.Join(editor.Warnings(), "\n"), "label")
		written = append(written, object)
	}

	s.Delete(cache)
	s.AwaitGone(cache, child)
	s.Survive(written...)
}

// restore creates the objects of a backup again, with new UIDs, as somebody who is not the operator.
func (s memcachedShop) restore(backup []*harness.Object, edits ...harness.Edit) []*harness.Object {
	restored := make([]*harness.Object, 0, len(backup))
	for _, object := range backup {
		restored = append(restored, s.Create(asExported(object, edits...)))
	}
	return restored
}

// expectWorkingLinks checks that restored families are whole, are linked again, and go together.
func (s memcachedShop) expectWorkingLinks(f *families) {
	s.awaitLinks(f)
	s.Survive(f.all()...)
	s.deleteEach(f.owners)
	s.AwaitGone(f.all()...)
}

func TestBackupRestoredAfterADeletionLosesNothingAndIsLinkedAgain(t *testing.T) {
	withBothLinks(t, harness.Shared, func(_ *testing.T, s memcachedShop) {
		s.AwaitCollector(s.memcached)
		ownersFirst, childrenFirst := s.linkedFamilies("a", s.owner), s.linkedFamilies("b", s.owner)
		bareOwnersFirst, bareChildrenFirst := s.linkedFamilies("c", s.owner), s.linkedFamilies("d", s.owner)
		lost := joined(ownersFirst, childrenFirst, bareOwnersFirst, bareChildrenFirst)
		s.deleteEach(lost.owners)
		s.AwaitGone(lost.all()...)

		early := append(s.restore(childrenFirst.children), s.restore(bareChildrenFirst.children, withoutReferences)...)
		s.Survive(early...)
		restored := joined(
			&families{owners: s.restore(joined(childrenFirst, bareChildrenFirst).owners), children: early},
			&families{owners: s.restore(ownersFirst.owners), children: s.restore(ownersFirst.children)},
			&families{
				owners:   s.restore(bareOwnersFirst.owners),
				children: s.restore(bareOwnersFirst.children, withoutReferences),
			},
		)

		s.expectWorkingLinks(restored)
	})
}

// Without the webhook, Kubernetes itself deletes whatever arrives with a stale reference, so this backup has none.
func TestBackupRestoredWhileSextonIsDownLosesNothingAndIsLinkedAgain(t *testing.T) {
	withBothLinks(t, harness.Interruptible, func(_ *testing.T, s memcachedShop) {
		s.AwaitCollector(s.memcached)
		whole, ownerless := s.linkedFamilies("whole", s.owner), s.linkedFamilies("ownerless", s.owner)
		lost := joined(whole, ownerless)
		s.awaitLinks(lost)

		s.WhileSextonIsDown(func() {
			var witnesses []*harness.Object
			for _, witness := range s.witnesses() {
				witnesses = append(witnesses, &witness)
			}
			// As in a new cluster, nothing is left of the old objects.
			for _, object := range append(append(witnesses, lost.children...), lost.owners...) {
				s.Delete(s.Update(object, withoutFinalizers))
			}
			s.restore(witnesses, withoutReferences)
			whole.children, whole.owners = s.restore(whole.children, withoutReferences), s.restore(whole.owners)
			ownerless.children = s.restore(ownerless.children, withoutReferences)
		})

		s.awaitLinks(whole)
		s.Survive(ownerless.children...)
		ownerless.owners = s.restore(ownerless.owners)
		s.expectWorkingLinks(joined(whole, ownerless))
		s.awaitNoWitness()
	})
}

func TestBackupRestoredIntoAnotherNamespaceOutlivesItsOriginal(t *testing.T) {
	withBothLinks(t, harness.Shared, func(_ *testing.T, s memcachedShop) {
		cache := s.owner("cache")
		backup := []*harness.Object{s.child("cache-ruled"), cache, s.child("named", harness.NamesOwner(cache))}
		staging := s.Namespace("staging")

		restored := s.restore(backup, func(o *harness.Object) { o.SetNamespace(staging) })

		s.Delete(cache)
		s.AwaitGone(backup...)
		s.Survive(restored...)
	})
}
