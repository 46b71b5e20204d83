package gather

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/plugin/explain"
)

// A loss is what a deletion takes away of whatever operator it may be part of.
type loss struct {
	// home is where, and whole is true if that namespace goes itself.
	home  string
	whole bool
	// parts are workloads, pods and ServiceAccounts, as Meta.String names them.
	parts map[string]bool
}

var operatorParts = []schema.GroupKind{
	{Kind: "Pod"}, {Kind: "ServiceAccount"},
	{Group: "apps", Kind: "Deployment"}, {Group: "apps", Kind: "StatefulSet"}, {Group: "apps", Kind: "DaemonSet"},
}

// lookupsLast is how long one command trusts what it has looked up.
const lookupsLast = time.Minute

func (s *Session) lossOf(v *survey, cascade metav1.DeletionPropagation) *loss {
	l := &loss{home: v.home, whole: is(v.subject, kube.Namespaces), parts: map[string]bool{}}
	if v.subject.Controlled() {
		return l // Its controller replaces it.
	}
	seen := map[*object.Meta]bool{}
	for queue := slices.Clone(v.members()); len(queue) > 0; queue = queue[1:] {
		m := queue[0]
		if slices.Contains(operatorParts, m.Resource.GroupKind()) {
			l.parts[m.String()] = true
		}
		for _, d := range s.Reader.Cache.Candidates(m) {
			if cascade != metav1.DeletePropagationOrphan && !seen[d] && link.PointsAt(d, m.UID) {
				seen[d], queue = true, append(queue, d)
			}
		}
	}
	return l
}

// deprive changes the operators of a snapshot to what a loss leaves of them. It returns the finalizers whose operator is then worse off.
func (s *Session) deprive(ctx context.Context, snapshot *deletion.Snapshot, l *loss) (finalizers []string) {
	for name, operator := range snapshot.Operators {
		before := operator.Judge(s.Clock.Now()).State
		operator.Candidates = slices.Clone(operator.Candidates)
		for i := range operator.Candidates {
			s.depriveCandidate(ctx, &operator.Candidates[i], snapshot.Owner.Meta, l)
		}
		if operator.Judge(s.Clock.Now()).State != before {
			snapshot.Operators[name], finalizers = operator, append(finalizers, name)
		}
	}
	return finalizers
}

func (s *Session) depriveCandidate(ctx context.Context, c *operator.Candidate, owner *object.Meta, l *loss) {
	goes := func(kind, name string) bool {
		return l.whole && c.Account.Namespace == l.home || l.parts[kind+" "+c.Account.Namespace+"/"+name]
	}
	c.Pods = slices.DeleteFunc(slices.Clone(c.Pods), func(pod operator.Pod) bool { return goes("Pod", pod.Name) })
	c.Workloads = slices.DeleteFunc(slices.Clone(c.Workloads), func(workload string) bool { return l.parts[workload] })
	if goes("ServiceAccount", c.Account.Name) {
		c.Exists, c.Pods = false, nil
	}
	if l.whole && owner.Namespace == l.home && c.MayUpdate {
		// Only a right that holds everywhere outlasts the namespace's RoleBindings.
		anywhere := s.Reader.Operators.Inspect(ctx, operator.Candidate{Account: c.Account}, &object.Meta{Resource: owner.Resource}, kube.Cached, lookupsLast)
		c.MayUpdate = anywhere.MayUpdate
	}
}

// strand adds the owners that a deletion leaves behind, and without their operator.
func (s *Session) strand(ctx context.Context, f *explain.Family, l *loss) error {
	if len(l.parts) == 0 {
		return nil
	}
	// The survey has read the kinds that are opted in. An owner of any other hangs just the same.
	var more []listing
	for _, p := range s.policies.All() {
		if kind := p.Resource.GroupKind(); p.Mode == config.Off && !slices.Contains(s.assumed, kind) && s.servedFrom(ctx, &object.Meta{Resource: p.Resource}, l.home) {
			more = append(more, listing{Resource: p.Resource, Namespace: l.home, Wide: true})
		}
	}
	s.missAll(s.load(ctx, s.keep, more...))
	for _, m := range sorted(s.Reader.Cache.Objects(func(m *object.Meta) bool { return len(config.OperatorFinalizers(m)) > 0 })) {
		if _, goes := f.Referrers[m.UID]; goes || !s.ownable(m) || !s.servedFrom(ctx, m, l.home) {
			continue
		}
		o, err := s.forecast(ctx, m, supposition{propagation: v1alpha1.PropagationCascade, amend: func(snapshot *deletion.Snapshot) {
			f.Deprived[m.UID] = s.deprive(ctx, snapshot, l)
		}})
		if err != nil {
			return err
		}
		if len(f.Deprived[m.UID]) > 0 {
			f.Stranded, f.Forecasts[m.UID] = append(f.Stranded, m), o
		}
	}
	return nil
}

// servedFrom reports whether an account of a namespace may be an owner's operator.
func (s *Session) servedFrom(ctx context.Context, owner *object.Meta, namespace string) bool {
	granted, err := s.Reader.Operators.Granted(ctx, owner, lookupsLast)
	if err != nil {
		s.miss("the state of the operator", errLookupFailed)
	}
	accounts := slices.Concat(granted, s.policies.Kind(owner.Resource.GroupKind()).Operators)
	for _, note := range link.FinalizerSources(owner) {
		if account, err := config.ParseAccount(note.Account); err == nil {
			accounts = append(accounts, account)
		}
	}
	return slices.ContainsFunc(accounts, func(a config.Account) bool { return a.Namespace == namespace })
}
