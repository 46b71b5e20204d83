package soak

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
	"sexton.dev/sexton/test/soak/model"
)

// judge compares the cluster and the ledger with the model.
func (h *history) judge(cluster view, round model.Round) (v verdict) {
	for _, o := range h.Owners {
		h.judgeOwner(&v, cluster, o)
		h.judgeReleases(&v, o)
		h.judgeDatabase(&v, cluster, o)
		if round.Sexton != model.Stopped {
			h.judgeBookkeeping(&v, cluster, o)
		}
	}
	for _, d := range h.Dependents {
		h.judgeDependent(&v, cluster, d)
		h.judgeDeletions(&v, d)
	}
	for _, c := range h.Credentials {
		h.judgeCredentials(&v, cluster, c)
	}
	h.judgeNamespace(&v, cluster)
	return v
}

func (h *history) judgeNamespace(v *verdict, cluster view) {
	account := cluster.objects[h.cloud.account.GetUID()]
	v.forbid(account == nil && !h.Emptied, "leak: the namespace was emptied before its operators had cleaned up")
	v.await(account == nil || !h.Emptied, "the namespace is still held")
	v.forbid(len(h.proxy.writesTo(h.cloud.account.GetUID())) > 0, "wrong deletion: Sexton deleted the cloud account")

	namespace := cluster.namespaces[h.namespace]
	if namespace == nil {
		v.forbid(h.Namespace != model.Deleted, "the namespace has gone, but should be %s", h.Namespace)
		return
	}
	v.await(h.Namespace != model.Deleted, "the namespace is still there: %v", namespace.Status.Conditions)
	// Kubernetes writes the conditions after a whole pass, so they show that a hold has been put to the test.
	tried := len(namespace.Status.Conditions) > 0
	v.await(h.Namespace == model.Living || tried, "Kubernetes has not tried to empty the namespace")
}

func (h *history) judgeCredentials(v *verdict, cluster view, c *model.Credentials) {
	uid := h.credentials[c].GetUID()
	v.forbid(len(h.proxy.writesTo(uid)) > 0, "wrong deletion: Sexton deleted %s", c)
	found := cluster.objects[uid]
	if found == nil {
		v.forbid(c.Life != model.Deleted, "%s has gone while a clean-up needs it", c)
		return
	}
	v.forbid(c.Life == model.Living && found.DeletionTimestamp != nil, "%s is being deleted", c)
	v.await(c.Life != model.Deleted, "%s is still there, with finalizers %v", c, found.Finalizers)
	needed := slices.Contains(found.Finalizers, v1alpha1.NeededFinalizer)
	v.await(needed == c.Needed, "%s has finalizers %v, but needed is %t", c, found.Finalizers, c.Needed)
}

// judgeDatabase asks only about the last owner that had it, since a restore hands it on.
func (h *history) judgeDatabase(v *verdict, cluster view, o *model.Owner) {
	later := h.Owners[slices.Index(h.Owners, o)+1:]
	heir := slices.ContainsFunc(later, func(other *model.Owner) bool { return other.Database == o.Database })
	if o.Database != nil && !heir && cluster.objects[h.owners[o].GetUID()] == nil {
		v.forbid(h.cloud.databases[o.Database.ID] && !o.MayLeak(), "leak: %s has gone, and its database has not", o)
	}
}

func (h *history) judgeOwner(v *verdict, cluster view, o *model.Owner) {
	found := cluster.objects[h.owners[o].GetUID()]
	if found == nil {
		v.forbid(o.Life != model.Deleted, "%s has gone, but should be %s", o, o.Life)
		return
	}
	v.await(o.Life != model.Deleted, "%s is still there, with finalizers %v", o, found.Finalizers)
	v.forbid(o.Life == model.Living && found.DeletionTimestamp != nil, "%s is being deleted", o)
	v.await(o.Life == model.Living || found.DeletionTimestamp != nil, "the deletion of %s has not begun", o)

	held := o.Held
	if o.MayBeUnheld {
		held = slices.Contains(found.Finalizers, v1alpha1.Finalizer)
	}
	var want []string
	finalizers := map[string]bool{
		v1alpha1.Finalizer: held,
		operatorFinalizer:  o.Finalized,
		protectedFinalizer: o.Guarded,
	}
	for name, wanted := range finalizers {
		if wanted {
			want = append(want, name)
		}
	}
	slices.Sort(want)
	got := slices.Sorted(slices.Values(found.Finalizers))
	v.await(slices.Equal(got, want), "%s has finalizers %v, not %v", o, found.Finalizers, want)
}

func (h *history) judgeReleases(v *verdict, o *model.Owner) {
	for _, done := range h.proxy.writesTo(h.owners[o].GetUID()) {
		if done.finalizer == "" {
			v.forbid(!o.GoesFirst || !h.leftByKubernetes(done), "wrong deletion: Sexton deleted %s", o)
			continue
		}
		v.forbid(o.RestoredFrom != nil, "wrong release: %s was restored, and Sexton released it again", o)
		allowed := done.finalizer == operatorFinalizer && o.Released
		v.forbid(!allowed, "wrong release: Sexton removed %q from %s", done.finalizer, o)
		v.forbid(!done.recorded, "Sexton released %s without a record", o)
		waited := done.at.Sub(cmp.Or(h.deletedAt[o], h.closedAt))
		v.forbid(waited < deadline, "Sexton released %s before the deadline", o)
		for _, name := range done.missing {
			mustStay := name == h.cloud.account.GetName() || o.CredentialsOutlast
			v.forbid(mustStay, "%s had gone while the clean-up of %s was still pending", name, o)
		}
	}
}

// leftByKubernetes reports whether Sexton gave Kubernetes its ten seconds to reach an object in the deleted namespace.
func (h *history) leftByKubernetes(deletion write) bool {
	// A deletion timestamp is in whole seconds.
	return !deletion.at.Before(h.namespaceDeletedAt.Truncate(time.Second).Add(10 * time.Second))
}

// judgeBookkeeping is about witnesses and records, which must not be stuck either.
func (h *history) judgeBookkeeping(v *verdict, cluster view, o *model.Owner) {
	uid := h.owners[o].GetUID()
	if h.NeedsWitness(o) {
		v.await(cluster.witnessed(uid), "%s has no sealed witness", o)
	} else if o.Life == model.Deleted || !h.Enforces(o) || o.Life == model.Living && !h.MayNeedWitness(o) {
		v.await(cluster.witnesses[uid] == nil, "%s (%s) still has a witness", o, o.Life)
	}
	record := cluster.records[uid]
	if o.Released {
		shown := record != nil && harness.FinalizerIn(record, operatorFinalizer).State == v1alpha1.FinalizerReleased
		v.await(shown, "no record shows %s as released", o)
	}
	if record != nil && o.Life == model.Terminating && o.Finalized && h.Enforces(o) {
		h.judgeDeadline(v, o, harness.FinalizerIn(record, operatorFinalizer))
	}
	if o.Resolved {
		resolved := record != nil && record.Status.Resolution != nil
		v.await(resolved, "the record of %s is not resolved, although its operator has cleaned up", o)
	}
	if record != nil && o.Life == model.Deleted && h.Enforces(o) {
		status := record.Status
		v.await(status.Phase == v1alpha1.PhaseFinished, "the record of %s is %s: %s", o, status.Phase, status.Message)
	}
}

// judgeDeadline reads off a record what no run is long enough to see: a healthy operator has no deadline,
// but for an hour from the deletion of the namespace.
func (h *history) judgeDeadline(v *verdict, o *model.Owner, entry v1alpha1.FinalizerStatus) {
	if h.now.Operators[o.Kind.Operator] != model.Healthy || entry.ReleaseAt == nil {
		return
	}
	// A deletion timestamp is in whole seconds.
	earliest := h.closedAt.Truncate(time.Second).Add(time.Hour)
	anHourOn := h.Namespace != model.Living && !entry.ReleaseAt.Time.Before(earliest)
	v.await(anHourOn, "the record of %s announces a release at %s, although its operator is healthy",
		o, entry.ReleaseAt)
}

func (h *history) judgeDependent(v *verdict, cluster view, d *model.Dependent) {
	found := cluster.objects[h.dependents[d].GetUID()]
	v.forbid(d.Fate == model.Survives && (found == nil || found.DeletionTimestamp != nil),
		"wrong deletion: %s has gone, but is among the %s", d, cmp.Or(d.KeptAs, "objects that must survive"))
	if found == nil {
		return
	}
	v.forbid(slices.Contains(found.Finalizers, v1alpha1.NeededFinalizer), "%s is held, but no spec names it", d)
	v.await(d.Fate != model.Goes || d.Finalized && found.DeletionTimestamp != nil,
		"%s is still there, with labels %v, references %v and finalizers %v",
		d, found.Labels, found.OwnerReferences, found.Finalizers)
	if !d.LinksKnown() {
		return
	}
	var link types.UID
	if d.Link != nil {
		link = h.owners[d.Link].GetUID()
	}
	linked := found.Labels[v1alpha1.OwnerUIDKey] == string(link)
	v.await(linked, "%s has labels %v and annotations %v, but should be linked to %q",
		d, found.Labels, found.Annotations, link)

	var want harness.Object
	for _, o := range d.References {
		harness.OwnedBy(h.owners[o])(&want)
	}
	if d.Broken != nil {
		harness.MisownedBy(h.owners[d.Broken])(&want)
	}
	v.await(slices.Equal(found.OwnerReferences, want.GetOwnerReferences()),
		"%s has references %v, not %v", d, found.OwnerReferences, want.GetOwnerReferences())
}

// judgeDeletions holds Sexton to its promises even where Kubernetes would have deleted the object anyway.
func (h *history) judgeDeletions(v *verdict, d *model.Dependent) {
	for _, done := range h.proxy.writesTo(h.dependents[d].GetUID()) {
		if done.finalizer != "" {
			allowed := done.finalizer == operatorFinalizer && d.Released
			v.forbid(!allowed, "wrong release: Sexton removed %q from %s", done.finalizer, d)
			v.forbid(!done.recorded, "Sexton released %s without a record", d)
			continue
		}
		if d.GoesFirst && h.leftByKubernetes(done) {
			continue
		}
		v.forbid(d.CollectedFor == nil || d.Fate == model.Survives, "wrong deletion: Sexton deleted %s", d)
		if d.CollectedFor != nil && d.Fate == model.Goes {
			releases := h.proxy.releasesOf(h.owners[d.CollectedFor].GetUID())
			early := slices.ContainsFunc(releases, func(release write) bool { return done.at.Before(release.at) })
			v.forbid(early, "Sexton deleted %s while the operator's finalizer was on %s", d, d.CollectedFor)
		}
	}
}
