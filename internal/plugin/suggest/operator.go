package suggest

import (
	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
)

// Operator is who seems to be a kind's operator.
type Operator struct {
	// Accounts is empty if nobody does.
	Accounts []string
	Evidence string
	// Certain is true if the accounts can be declared without a person checking them.
	Certain bool
}

// operator picks the accounts with the best evidence of being the operator.
func (s *sample) operator() Operator {
	adders, inPods := sets.New[string](), sets.New[string]()
	for _, owner := range s.owners {
		for _, source := range link.FinalizerSources(owner) {
			account, err := config.ParseAccount(source.Account)
			if err != nil || source.ByPipeline(owner) {
				continue
			}
			adders.Insert(account.String())
			if source.InPod {
				inPods.Insert(account.String())
			}
		}
	}
	if len(adders) > 0 {
		// A declared account counts as Gone if no pod uses it, which is wrong for an operator outside the cluster.
		certain := inPods.Equal(adders)
		return Operator{Accounts: sets.List(adders), Evidence: "it was seen adding a finalizer", Certain: certain}
	}

	managers := s.operatorManagers()
	writers, running, all := sets.New[string](), sets.New[string](), sets.New[string]()
	for _, c := range s.updaters {
		if !c.Exists {
			continue
		}
		all.Insert(c.Account.String())
		if managers.Has(c.Account.Name) {
			writers.Insert(c.Account.String())
		}
		if len(c.Pods) > 0 || len(c.Workloads) > 0 {
			running.Insert(c.Account.String())
		}
	}
	const hasRole = "its role names this kind"
	switch {
	case len(writers) > 0:
		evidence := hasRole + ", and the writes to the owners carry its name"
		return Operator{Accounts: sets.List(writers), Evidence: evidence, Certain: running.IsSuperset(writers)}
	case len(running) == 1:
		return Operator{Accounts: sets.List(running), Evidence: hasRole + ", and a workload uses it", Certain: true}
	case len(running) > 1:
		evidence := hasRole + ", and a workload uses it. Leave out any account that is not the operator"
		return Operator{Accounts: sets.List(running), Evidence: evidence}
	}
	evidence := hasRole + ". No workload uses it, so once declared it counts as Gone"
	return Operator{Accounts: sets.List(all), Evidence: evidence}
}

// operatorManagers are the field managers that stand for the operator.
func (s *sample) operatorManagers() sets.Set[string] {
	names := sets.New[string]()
	for _, owner := range s.owners {
		names.Insert(link.OperatorManagers(owner)...)
	}
	return names
}
