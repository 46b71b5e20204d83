package scan

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/plugin/cli"
)

// checkOperators judges the operator of each stuck custom resource, by its first finalizer.
func (s *scanner) checkOperators(ctx context.Context) {
	var listings []cli.Listing
	stuck := map[types.UID]bool{}
	for _, m := range s.result.stuck {
		if !s.CanOwn(m) || len(config.OperatorFinalizers(m)) == 0 {
			continue
		}
		stuck[m.UID] = true
		if !slices.ContainsFunc(listings, func(l cli.Listing) bool { return cli.Is(m, l.Resource) }) {
			listings = append(listings, cli.Listing{Resource: m.Resource, Namespace: m.Namespace, Wide: true})
		}
	}
	// The verdict also rests on who added the finalizer to the kind's other owners.
	s.Load(ctx, cli.AnyObject, listings...)

	s.result.operators = map[types.UID]operator.Health{}
	for _, m := range s.Cached(func(m *object.Meta) bool { return stuck[m.UID] }) {
		finalizers := config.OperatorFinalizers(m)
		if len(finalizers) == 0 || ctx.Err() != nil {
			continue
		}
		p := s.Policies.KindIn(m.Resource.GroupKind(), m.Namespace)
		facts := s.Reader.Operators.Find(ctx, m, p, finalizers[0], kube.Cached)
		s.result.operators[m.UID] = s.QualifyOperator(facts, m.Resource).Judge(s.Clock.Now())
	}
}
