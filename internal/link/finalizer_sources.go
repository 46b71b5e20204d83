package link

import (
	"cmp"
	"encoding/json"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// FinalizerSource says which ServiceAccount added a finalizer to an owner. It outlasts the finalizer.
type FinalizerSource struct {
	Finalizer string `json:"finalizer"`
	// Account is NAMESPACE/NAME.
	Account string `json:"account"`
	// InPod is true if the account's token belonged to a pod.
	InPod bool `json:"inPod,omitempty"`
	// Manager is the field manager that the request named, if it named one.
	Manager string `json:"manager,omitempty"`
	// ByHand is true once a person's tool has taken the finalizer off the terminating owner.
	ByHand bool `json:"byHand,omitempty"`
}

// maxSources bounds the size of the sexton.dev/finalizers-added-by annotation. The oldest sources go first.
const maxSources = 16

// FinalizerSources reads who added an owner's finalizers. An unreadable annotation counts as no sources, which
// proves nothing about an operator.
func FinalizerSources(owner *object.Meta) []FinalizerSource {
	text := owner.Annotations[v1alpha1.AddedByKey]
	if text == "" {
		return nil
	}
	var sources []FinalizerSource
	if err := json.Unmarshal([]byte(text), &sources); err != nil {
		return nil
	}
	return sources[max(0, len(sources)-maxSources):]
}

// NotedAccounts lists the accounts that were seen adding a finalizer to an owner.
func NotedAccounts(owner *object.Meta) []config.Account {
	var accounts []config.Account
	for _, source := range FinalizerSources(owner) {
		if account, err := config.ParseAccount(source.Account); err == nil {
			accounts = append(accounts, account)
		}
	}
	return accounts
}

// WithRecordedSources gives an owner that is known only from its record the sources that the record has kept.
func WithRecordedSources(owner *object.Meta, status v1alpha1.CleanupStatus) *object.Meta {
	var sources []FinalizerSource
	for _, entry := range status.Finalizers {
		if entry.Account != "" {
			source := FinalizerSource{Finalizer: entry.Name, Account: entry.Account, InPod: entry.InPod}
			sources = append(sources, source)
		}
	}
	text, err := json.Marshal(sources)
	if len(sources) == 0 || err != nil || len(owner.Annotations) > 0 {
		return owner
	}
	annotated := *owner
	annotated.Annotations = map[string]string{v1alpha1.AddedByKey: string(text)}
	return &annotated
}

// Writer is who makes a request.
type Writer struct {
	Username string
	InPod    bool
	// Manager is empty unless the request names a field manager, as every tool's does.
	Manager string
}

// nextSources returns the value of sexton.dev/finalizers-added-by after a write. It starts from the stored
// value, so that no writer can drop or invent a source.
func nextSources(owner, old *object.Meta, writer Writer, p *config.Policy) string {
	if old == nil {
		return ""
	}
	sources := FinalizerSources(old)
	// An operator may copy the annotation into a pod template, where a new order would restart the pods.
	sourceOf := func(finalizer string) *FinalizerSource {
		i := slices.IndexFunc(sources, func(s FinalizerSource) bool { return s.Finalizer == finalizer })
		if i < 0 {
			i = len(sources)
			sources = append(sources, FinalizerSource{Finalizer: finalizer})
		}
		return &sources[i]
	}
	account, isAccount := config.AccountOf(writer.Username)
	for _, name := range finalizersOnlyOn(owner, old) {
		if isAccount {
			*sourceOf(name) = FinalizerSource{
				Finalizer: name,
				Account:   account.String(),
				InPod:     writer.InPod,
				Manager:   writer.Manager,
			}
		}
	}
	for _, name := range finalizersOnlyOn(old, owner) {
		if old.Terminating() && removesByHand(writer, old, p) {
			sourceOf(name).ByHand = true
		}
	}
	text, err := json.Marshal(sources[max(0, len(sources)-maxSources):])
	if len(sources) == 0 || err != nil {
		return ""
	}
	return string(text)
}

// finalizersOnlyOn lists the operators' finalizers that one version of an owner has, and another lacks.
func finalizersOnlyOn(m, other *object.Meta) []string {
	only := slices.DeleteFunc(slices.Clone(m.Finalizers), sets.New(other.Finalizers...).Has)
	return config.OperatorFinalizers(&object.Meta{Finalizers: only})
}

// removesByHand reports whether a writer who takes a finalizer off an owner is a person.
// ByHand is stored only if another finalizer, such as Sexton's, keeps the owner in place.
func removesByHand(writer Writer, owner *object.Meta, p *config.Policy) bool {
	return isTool(writer.Manager) && !isOperator(writer.Username, owner, p)
}

func isTool(manager string) bool { return manager != "" && !config.OperatorManager(manager) }

// isOperator reports whether a user is a declared operator, or one that put a finalizer on the owner.
func isOperator(username string, owner *object.Meta, p *config.Policy) bool {
	account, isAccount := config.AccountOf(username)
	if !isAccount {
		return false
	}
	addedByAccount := func(s FinalizerSource) bool { return s.Account == account.String() }
	return slices.Contains(p.Operators, account) || slices.ContainsFunc(FinalizerSources(owner), addedByAccount)
}

// FinalizerManager names the field manager that added a finalizer to an owner, if that is known.
func FinalizerManager(owner *object.Meta, finalizer string) string {
	for _, source := range FinalizerSources(owner) {
		if source.Finalizer == finalizer && source.Manager != "" {
			return source.Manager
		}
	}
	return owner.ManagerOf(finalizer)
}

// AddedByPipeline reports whether a finalizer came through a tool, or from
// whoever wrote the owner's spec. Such an account may go while the operator stays.
func AddedByPipeline(owner *object.Meta, finalizer string) bool {
	return FinalizerSource{Finalizer: finalizer, Manager: FinalizerManager(owner, finalizer)}.ByPipeline(owner)
}

// ByPipeline is AddedByPipeline for a source that has been read.
func (s FinalizerSource) ByPipeline(owner *object.Meta) bool {
	adder := cmp.Or(s.Manager, owner.ManagerOf(s.Finalizer))
	wroteSpec := func(manager object.Manager) bool { return manager.Name == adder && manager.Content }
	return isTool(adder) || slices.ContainsFunc(owner.Managers, wroteSpec)
}

// ByTool reports whether the finalizer came through a tool that writes for people.
func (s FinalizerSource) ByTool(owner *object.Meta) bool {
	return isTool(cmp.Or(s.Manager, owner.ManagerOf(s.Finalizer)))
}

// RemovedByHand reports whether a person took a finalizer off the owner, which is no progress of its operator's.
func RemovedByHand(owner *object.Meta, finalizer string) bool {
	return slices.ContainsFunc(FinalizerSources(owner), func(s FinalizerSource) bool {
		return s.Finalizer == finalizer && s.ByHand
	})
}
