package observe

import (
	"context"
	"slices"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/policy"
)

// Operator looks up whoever should remove one of an owner's finalizers.
// Failures are part of the answer, where they lead to Unknown.
func (o *Observer) Operator(ctx context.Context, owner *object.Meta, p *policy.Policy, finalizer string, fresh Freshness) plan.Operator {
	var operator plan.Operator
	operator.FinishedEarlier, operator.FinishedNearby = o.progress.of(owner, finalizer)
	poll := plan.PollInterval(p)
	consider := func(c plan.Candidate) (steady bool) {
		if !slices.ContainsFunc(operator.Candidates, func(other plan.Candidate) bool { return other.Account == c.Account }) &&
			(c.Named || c.Account.Username() != o.self) {
			operator.Candidates = append(operator.Candidates, o.inspect(ctx, c, owner, fresh, poll))
		}
		return operator.Judge(time.Now()).Steady()
	}

	for _, account := range p.Operators {
		if consider(plan.Candidate{Account: account, Named: true, InCluster: true}) {
			return operator
		}
	}
	for _, note := range link.NotesOf(owner) {
		if account, err := policy.ParseAccount(note.Account); err == nil && note.Finalizer == finalizer &&
			consider(plan.Candidate{Account: account, Named: !link.AddedByPipeline(owner, finalizer), InCluster: note.InPod}) {
			return operator
		}
	}

	// These can only delay a release, which looks at them live, so in between they may be older.
	others := o.peers(ctx, finalizerOfKind{owner.Resource.GroupKind(), finalizer}, fresh.maxAge(poll))
	granted, err := o.granted(ctx, owner, fresh.maxAge(3*poll))
	if err != nil {
		operator.Failure = err.Error()
	}
	for _, account := range slices.Concat(others, granted) {
		if consider(plan.Candidate{Account: account}) {
			break
		}
	}
	return operator
}

// inspect fills in a candidate.
func (o *Observer) inspect(ctx context.Context, c plan.Candidate, owner *object.Meta, fresh Freshness, maxAge time.Duration) plan.Candidate {
	maxAge = fresh.maxAge(maxAge)
	var err error
	if c.MayUpdate, err = o.mayUpdate(ctx, c.Account, owner, fresh, maxAge); err == nil && (c.Named || c.MayUpdate) {
		var found presence
		found, err = o.lookups.accounts.get(ctx, c.Account, maxAge, func(ctx context.Context) (presence, error) {
			return o.presence(ctx, c.Account, maxAge)
		})
		c.Exists, c.Pods, c.Workloads = found.exists, found.pods, found.workloads
	}
	if err != nil {
		c.Failure = err.Error()
	}
	c.NamespaceTerminating = !o.Policies().Namespace(c.Account.Namespace).Deleted.IsZero()
	return c
}

// peers lists the accounts that added a finalizer to any owner of a kind.
func (o *Observer) peers(ctx context.Context, key finalizerOfKind, maxAge time.Duration) []policy.Account {
	accounts, _ := o.lookups.peers.get(ctx, key, maxAge, func(context.Context) ([]policy.Account, error) {
		var accounts []policy.Account
		read := map[string]bool{}
		o.objects.ofKind(key.kind, func(m *object.Meta) bool {
			// Most owners of a kind carry the very same notes.
			if text := m.Annotations[v1alpha1.AddedByKey]; !read[text] {
				read[text] = true
				for _, note := range link.NotesOf(m) {
					if account, err := policy.ParseAccount(note.Account); err == nil && note.Finalizer == key.finalizer {
						accounts = append(accounts, account)
					}
				}
			}
			return true
		})
		return sortedAccounts(accounts), nil
	})
	return accounts
}
