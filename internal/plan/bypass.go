package plan

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
)

// DeadWebhook is one that has just refused a write to a resource.
type DeadWebhook struct {
	Webhook
	Resource *object.Resource
	Blocker  *v1alpha1.Blocker
	// Until is when an exemption from it ends at the latest, since it may have come back by then.
	Until time.Time
}

// DeadWebhooks is what all plans know of them. So one refused write serves a whole backlog,
// and a write that passes on another's exemption is recorded too.
type DeadWebhooks struct {
	known []DeadWebhook
	// Forced skips the wait for a Service's endpoints.
	Forced bool
}

const (
	// A person's command reads everything again between two plans, which takes longer.
	deadFor, deadForAPerson = 8 * time.Second, time.Minute
	// An exemption may outlast its time by as much as it takes to remove it.
	exemptionLag = 2 * time.Second
)

// After adds the webhooks that refused some writes, and forgets the old ones.
func (d DeadWebhooks) After(results []Result, now time.Time) DeadWebhooks {
	d.known = slices.DeleteFunc(slices.Clone(d.known), func(w DeadWebhook) bool { return w.forgotten(now) })
	until := now.Add(deadFor)
	if d.Forced {
		until = now.Add(deadForAPerson)
	}
	for _, result := range results {
		for _, webhook := range result.Webhooks {
			news := DeadWebhook{webhook, result.Write.Target().Resource, result.Blocker, until}
			d.known = append(slices.DeleteFunc(d.known, func(w DeadWebhook) bool {
				return w.String() == news.String() && w.Resource.GroupKind() == news.Resource.GroupKind()
			}), news)
		}
	}
	return d
}

func (w DeadWebhook) forgotten(now time.Time) bool { return now.After(w.Until.Add(exemptionLag)) }

// bypassable lists those in the way of a write to a resource that a kind's settings let Sexton pass.
func (d DeadWebhooks) bypassable(resource *object.Resource, p *policy.Policy, now time.Time) (found []DeadWebhook) {
	for _, w := range d.known {
		if p != nil && w.Resource.GroupKind() == resource.GroupKind() && !w.forgotten(now) && w.Bypassable(p, d.Forced, now) {
			found = append(found, w)
		}
	}
	return found
}

// past is a write, after the exemptions that it needs.
func (d DeadWebhooks) past(p *policy.Policy, now time.Time, write Write) (steps Sequence) {
	for _, w := range d.bypassable(write.Target().Resource, p, now) {
		steps = append(steps, Exempt{On{write.Target()}, w})
	}
	return append(steps, write)
}

// exemptions plans those that some writes need, and puts each on the record.
func (p *planner) exemptions(work Sequence) (steps []Step) {
	seen := map[*object.Resource]bool{}
	for write := range work.Writes() {
		resource := write.Target().Resource
		switch write.(type) {
		case Probe, SealWitness:
			continue
		}
		if seen[resource] {
			continue
		}
		seen[resource] = true
		for _, w := range p.Dead.bypassable(resource, p.Policy, p.now) {
			steps = append(steps, Exempt{On{p.Owner.Meta}, w})
			if p.onRecord = true; !slices.Contains(p.Status.Bypassed, w.String()) {
				p.Status.Bypassed = append(slices.Clone(p.Status.Bypassed), w.String())
			}
		}
	}
	return steps
}

// kubernetesPatience is how long Kubernetes' own controllers get for their next write to an owner.
const kubernetesPatience = 10 * time.Second

// Due is when a living owner's deletion should have begun, because its namespace is being deleted. It is zero if it is not.
func Due(owner *object.Meta, policies *policy.Set) time.Time {
	return due(owner, policies.Namespace(owner.Namespace), policies.Mode(policies.Kind(owner.Resource.GroupKind()), owner.Namespace))
}

func due(owner *object.Meta, namespace policy.Namespace, mode policy.Mode) time.Time {
	if mode != policy.Enforce || namespace.Deleted.IsZero() || namespace.Gone || owner.Created.After(namespace.Deleted) {
		return time.Time{}
	}
	return namespace.Deleted.Add(kubernetesPatience)
}

// awaitKubernetes watches over an owner that waits for the namespace controller to delete
// it, or for the garbage collector to let it go. What refuses Sexton's writes refuses theirs
// too, and no bypass covers them. So behind a dead webhook Sexton makes the DELETE itself.
func (p *planner) awaitKubernetes() {
	due := due(p.Owner.Meta, p.Namespace, p.Mode)
	if p.Owner.Terminating() {
		if due = p.Status.CollectingSince.Add(kubernetesPatience); len(p.Status.Bypassed) > 0 {
			due = p.now
		}
	}
	switch owner := (On{p.Owner.Meta}); {
	case due.IsZero() || p.Mode != policy.Enforce:
	case p.now.Before(due):
		p.wake(due)
	case p.Setback.probeRefused && p.mayDeleteOwner() && len(p.Dead.bypassable(p.Owner.Resource, p.Policy, p.now)) > 0:
		p.ending = append(p.ending, DeleteOwner{owner})
	default:
		p.ending = append(p.ending, Probe{owner})
		p.wake(p.now.Add(retryEvery))
	}
}

func (s *Snapshot) mayDeleteOwner() bool {
	return MayLeaveForeground(s) || !s.Owner.Terminating() && !s.Paused()
}

// MayLeaveForeground reports whether a foreground deletion may be turned into a background one. Once the
// dependents are collected the two ask for the same, if nothing else holds the owner and nobody asked Sexton to keep off.
func MayLeaveForeground(s *Snapshot) bool {
	return slices.Equal(s.Owner.Finalizers, []string{metav1.FinalizerDeleteDependents}) &&
		s.Policy.CollectDependents && s.Policy.ReleaseFinalizers && !s.Paused()
}
