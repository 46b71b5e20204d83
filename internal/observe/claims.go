package observe

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
)

// claims finds the claims that would go with each of some objects. They are read
// live, since claims are watched only for a kind whose extra-dependents names them.
func (o *Observer) claims(ctx context.Context, objects []*object.Meta) (map[types.UID][]plan.Claim, error) {
	found := map[types.UID][]plan.Claim{}
	for _, m := range objects {
		owned, err := o.lookups.claims.get(ctx, m.Namespace, Live.maxAge(lookupTimeout), func(ctx context.Context) (owned []*object.Meta, err error) {
			err = o.Each(ctx, cluster.Claims, m.Namespace, metav1.ListOptions{}, func(claim *object.Meta) error {
				if len(claim.References) > 0 {
					owned = append(owned, claim)
				}
				return nil
			})
			return owned, err
		})
		if err != nil {
			return nil, err
		}
		found[m.UID] = plan.ClaimsOf(m, owned, o.Candidates)
	}
	return found, nil
}
