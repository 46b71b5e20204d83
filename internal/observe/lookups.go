package observe

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
)

// lookups are the reads that no watch serves.
type lookups struct {
	namespaces  memo[string, policy.Namespace]
	definitions memo[string, map[string]string]
	claims      memo[string, []*object.Meta]
	owners      memo[ownerLookup, bool]

	accounts  memo[policy.Account, presence]
	workloads memo[string, map[string][]string]
	rights    memo[right, bool]
	peers     memo[finalizerOfKind, []policy.Account]
	grants    memo[string, []grant]

	webhooks memo[string, []cluster.WebhookConfiguration]
	services memo[types.NamespacedName, backend]
}

type ownerLookup struct {
	uid             types.UID
	kind            schema.GroupKind
	namespace, name string
}

type finalizerOfKind struct {
	kind      schema.GroupKind
	finalizer string
}
