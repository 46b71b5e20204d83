package operator

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// Facts is what was observed of whoever should remove one finalizer.
type Facts struct {
	Candidates []Candidate
	// Failure is why more candidates could not be looked for.
	Failure string
	// Doubt is why a remembered operator may not be the one that the owner waits for.
	Doubt string
	// FinishedEarlier is when the finalizer last came off an owner whose deletion
	// began no later than this one's.
	FinishedEarlier time.Time
	// FinishedNearby is when the finalizer last came off any owner in this one's namespace.
	FinishedNearby time.Time
}

// LookupFailed reports whether the candidates, or any one of them, could not be looked up.
func (f Facts) LookupFailed() bool {
	return f.Failure != "" || slices.ContainsFunc(f.Candidates, func(c Candidate) bool { return c.Failure != "" })
}

// Candidate is a ServiceAccount that may be the operator.
type Candidate struct {
	Account config.Account
	// Named is true if it is declared, added this finalizer, or is remembered
	// for an owner that has neither. Any other can show life, but never prove absence.
	Named bool
	// InCluster is true if it is declared or was seen in a pod.
	InCluster bool
	// Failure is why it could not be looked up.
	Failure string

	Exists               bool
	NamespaceTerminating bool
	MayUpdate            bool
	// Pods are those that have not ended. Workloads is read only if none is ready.
	Pods      []Pod
	Workloads []string
}

func isNamed(c Candidate) bool { return c.Named }

// Pod is one of a candidate's.
type Pod struct {
	Name string
	// Ready is true since ReadySince.
	Ready      bool
	ReadySince time.Time
	Restarted  bool
	// Problem is what its containers wait on, such as CrashLoopBackOff.
	Problem string
	// StopsBy is the end of its grace period, if it is shutting down.
	StopsBy time.Time
}

// Health is a verdict on an operator.
type Health struct {
	State    v1alpha1.OperatorState
	Evidence string
	// RecentlyRestarted is a Running that may be a crash loop's ready moment.
	RecentlyRestarted bool
}

const (
	// The kubelet too forgets a crash loop after ten minutes of running.
	steadyAfter = 10 * time.Minute
	// A pod may outlast its grace period by this much before its node counts as lost.
	stopSlack = 30 * time.Second
	// FreshWrite is the longest time for which a write to the owner shows a Running operator.
	FreshWrite = 30 * time.Second
)

// rank orders verdicts from the least alive to the most.
func (h Health) rank() int {
	rank := slices.Index([]v1alpha1.OperatorState{
		v1alpha1.OperatorGone, v1alpha1.OperatorDown, v1alpha1.OperatorUnknown, v1alpha1.OperatorRunning,
	}, h.State)
	if h.State == v1alpha1.OperatorRunning && !h.RecentlyRestarted {
		rank++
	}
	return rank
}

// Steady reports whether no further candidate could change the verdict.
func (h Health) Steady() bool { return h.State == v1alpha1.OperatorRunning && !h.RecentlyRestarted }

// Judge lets the most alive candidate decide.
func (f Facts) Judge(now time.Time) Health {
	var verdicts []Health
	if f.Doubt != "" {
		verdicts = append(verdicts, unknown("%s", f.Doubt))
	}
	if !slices.ContainsFunc(f.Candidates, isNamed) {
		const unnamed = "no ServiceAccount is declared in %s, or was seen adding the finalizer"
		verdicts = append(verdicts, unknown(unnamed, v1alpha1.OperatorKey))
	}
	for _, c := range f.Candidates {
		health := c.judge(now)
		alive := health.State == v1alpha1.OperatorRunning || health.State == v1alpha1.OperatorDown
		if c.Named || c.Failure != "" || c.MayUpdate && alive {
			verdicts = append(verdicts, health)
		}
	}
	if f.Failure != "" {
		verdicts = append(verdicts, unknown("%s", f.Failure))
	}
	return slices.MaxFunc(verdicts, func(a, b Health) int { return a.rank() - b.rank() })
}

func (c Candidate) judge(now time.Time) Health {
	running, isRunning := c.bestPod(now)
	stopping := slices.ContainsFunc(c.Pods, func(p Pod) bool { return p.stopping(now) })
	switch {
	case c.Failure != "":
		return unknown("ServiceAccount %s could not be looked up: %s", c.Account, c.Failure)
	case !c.Exists && stopping:
		return running
	case !c.Exists:
		return gone("ServiceAccount %s does not exist", c.Account)
	case isRunning && !c.MayUpdate:
		return down("ServiceAccount %s lacks the right to update the owner", c.Account)
	case isRunning:
		return running
	case c.NamespaceTerminating && len(c.Pods) == 0:
		return gone("namespace %s is terminating, and the pods of %s have ended", c.Account.Namespace, c.Account)
	case len(c.Workloads) > 0:
		some := c.Workloads[:min(3, len(c.Workloads))]
		return down("%s has no ready pod%s", strings.Join(some, ", "), c.problem())
	case len(c.Pods) > 0:
		return down("pod %s/%s is not ready%s", c.Account.Namespace, c.Pods[0].Name, c.problem())
	case c.InCluster:
		return gone("no workload or pod uses ServiceAccount %s", c.Account)
	case !c.MayUpdate:
		return down("ServiceAccount %s lacks the right to update the owner", c.Account)
	}
	return unknown("ServiceAccount %s was never seen in a pod, so it may run outside the cluster", c.Account)
}

// bestPod is the verdict on the most alive of a candidate's pods, if any runs.
func (c Candidate) bestPod(now time.Time) (best Health, found bool) {
	for _, pod := range c.Pods {
		var h Health
		switch {
		case pod.stopping(now):
			h = newHealth(v1alpha1.OperatorRunning, "pod %s/%s is still shutting down", c.Account.Namespace, pod.Name)
			h.RecentlyRestarted = !pod.Ready || pod.Restarted
		case pod.Ready && pod.StopsBy.IsZero():
			h = newHealth(v1alpha1.OperatorRunning, "pod %s/%s is ready", c.Account.Namespace, pod.Name)
			h.RecentlyRestarted = pod.Restarted && (pod.ReadySince.IsZero() || now.Sub(pod.ReadySince) < steadyAfter)
		default:
			continue
		}
		if !found || h.rank() > best.rank() {
			best = h
			found = true
		}
	}
	return best, found
}

func (p Pod) stopping(now time.Time) bool {
	return !p.StopsBy.IsZero() && now.Before(p.StopsBy.Add(stopSlack))
}

func (c Candidate) problem() string {
	for _, pod := range c.Pods {
		if pod.Problem != "" {
			return " (" + pod.Problem + ")"
		}
	}
	return ""
}

// LastWrite is when the manager of a finalizer last wrote to the terminating owner.
func LastWrite(owner *object.Meta, finalizer string) (manager string, at time.Time) {
	for _, holder := range owner.Managers {
		if !slices.Contains(holder.Finalizers, finalizer) || !config.OperatorManager(holder.Name) {
			continue
		}
		for _, entry := range owner.Managers {
			if entry.Name == holder.Name && entry.Wrote.After(owner.Deleted) && entry.Wrote.After(at) {
				manager = entry.Name
				at = entry.Wrote
			}
		}
	}
	return manager, at
}

func newHealth(state v1alpha1.OperatorState, format string, args ...any) Health {
	return Health{State: state, Evidence: fmt.Sprintf(format, args...)}
}

func down(format string, args ...any) Health {
	return newHealth(v1alpha1.OperatorDown, format, args...)
}

func gone(format string, args ...any) Health {
	return newHealth(v1alpha1.OperatorGone, format, args...)
}

func unknown(format string, args ...any) Health {
	return newHealth(v1alpha1.OperatorUnknown, format, args...)
}

// MaxAge is how old a look-up of the operator may be while a deletion waits.
func MaxAge(p *config.Policy) time.Duration {
	const youngest, oldest = time.Second, 10 * time.Second
	return min(max(shortestDeadline(p)/4, youngest), oldest)
}

// PollInterval is how often a waiting deletion looks at its operator, among a backlog of so many deletions.
// Each look costs a whole plan, so the interval grows with the backlog, and all the looks together cost
// about the same. A deadline has a wake-up of its own, and a release always looks at the operator again first.
func PollInterval(p *config.Policy, backlog int) time.Duration {
	const perDeletion, longest = 6 * time.Millisecond, time.Minute
	stretched := min(time.Duration(backlog)*perDeletion, longest, shortestDeadline(p)/2)
	return max(MaxAge(p), stretched)
}

func shortestDeadline(p *config.Policy) time.Duration {
	return time.Duration(min(p.ReleaseAfter, p.ReleaseAfterDown, p.ReleaseAfterGone))
}
