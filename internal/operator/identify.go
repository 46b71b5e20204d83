package operator

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
)

// This file is how the Learner finds out whose duty a finalizer is.

// maxLooks bounds the finalizers of a kind in a namespace, and the accounts for each, that are looked at.
const maxLooks = 8

// identify finds the operator of each finalizer that a kind's owners have in a namespace.
func (l *Learner) identify(ctx context.Context, request Request, since time.Time) error {
	policies := l.finder.policies()
	var clues []clue
	l.mu.Lock()
	group := l.owners[request]
	if group != nil {
		group.settings = settingsFor(policies, request)
		group.operators = nil
		clues = group.clues.UnsortedList()
	}
	l.mu.Unlock()
	if !optedIn(policies, request.CRD, request.Namespace) {
		return nil
	}

	var errs []error
	summaries := summarize(clues)
	for _, finalizer := range firstFew(slices.Sorted(maps.Keys(summaries))) {
		duty := Duty{CRD: request.CRD, Finalizer: finalizer, Namespace: request.Namespace}
		present, err := l.assign(ctx, policies.Named(request.CRD), duty, summaries[finalizer], since)
		group.operators = append(group.operators, present...)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func firstFew[T any](all []T) []T { return all[:min(len(all), maxLooks)] }

// assign gives a duty to the accounts that are named for it. If none of those is there, it goes by roles.
// It returns the operators that have the duty and are installed.
func (l *Learner) assign(
	ctx context.Context, p *config.Policy, duty Duty, shown summary, since time.Time,
) ([]config.Account, error) {
	request := Request{CRD: duty.CRD, Namespace: duty.Namespace}
	var present []config.Account
	for _, k := range l.memory.covering(duty) {
		if k.Gone {
			l.await(request, k.Account.Namespace)
		} else {
			present = append(present, k.Account)
		}
	}
	for _, k := range l.memory.nearest(duty) {
		if k.HasPods && !sets.New(k.Managers...).HasAll(shown.managers...) {
			l.mu.Lock()
			l.ask(Request{Account: k.Account}, 0)
			l.mu.Unlock()
		}
	}

	try := func(accounts []config.Account) error {
		for _, account := range accounts {
			if k := l.memory.Get(account); k != nil && k.covers(duty) || len(present) >= maxLooks {
				continue
			}
			appointed, err := l.appoint(ctx, account, p, duty, since)
			if err != nil {
				return fmt.Errorf("looking at ServiceAccount %s: %w", account, err)
			}
			if appointed {
				present = append(present, account)
			}
		}
		return nil
	}
	named := slices.Concat(p.Operators, firstFew(sortedAccounts(shown.adders)))
	if err := try(named); err != nil || len(present) > 0 || shown.outside {
		return present, err
	}
	l.await(request, duty.Namespace)
	byRole, err := l.finder.controllersOf(ctx, p, duty.Namespace, l.maxAge(since))
	if err != nil {
		return nil, err
	}
	err = try(firstFew(slices.DeleteFunc(byRole, func(account config.Account) bool {
		return shown.isPipeline(account) || slices.Contains(named, account)
	})))
	return present, err
}

// appoint gives an account a duty, if the account is installed and may update the owners.
// The duty holds everywhere only if that right does, so a tenant's account counts only in the tenant's namespace.
func (l *Learner) appoint(
	ctx context.Context, account config.Account, p *config.Policy, duty Duty, since time.Time,
) (bool, error) {
	request := Request{CRD: duty.CRD, Namespace: duty.Namespace}
	if account.Username() == l.finder.self {
		return false, nil
	}
	l.await(request, account.Namespace)
	in, err := l.installation(ctx, account, since)
	if err != nil || !in.present() {
		return false, err
	}
	for _, scope := range slices.Compact([]Duty{duty.everywhere(), duty}) {
		owners := &object.Meta{Resource: p.Resource, Namespace: scope.Namespace}
		allowed, err := l.finder.mayUpdate(ctx, account, owners, kube.Cached, l.maxAge(since))
		if err != nil {
			return false, err
		}
		if allowed {
			return true, l.remember(ctx, account, since, scope)
		}
	}
	return false, nil
}
