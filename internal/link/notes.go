package link

import (
	"encoding/json"
	"slices"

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

const maxNotes = 16

// FinalizerSources reads an owner's notes. Unreadable ones count as none, which proves nothing about an operator.
func FinalizerSources(owner *object.Meta) []FinalizerSource {
	var notes []FinalizerSource
	if text := owner.Annotations[v1alpha1.AddedByKey]; text == "" || json.Unmarshal([]byte(text), &notes) != nil {
		return nil
	}
	return notes[max(0, len(notes)-maxNotes):]
}

// WithRecordedSources gives an owner that is known only from its record the notes that the record has kept.
func WithRecordedSources(owner *object.Meta, status v1alpha1.CleanupStatus) *object.Meta {
	var notes []FinalizerSource
	for _, entry := range status.Finalizers {
		if entry.Account != "" {
			notes = append(notes, FinalizerSource{Finalizer: entry.Name, Account: entry.Account, InPod: entry.InPod})
		}
	}
	text, err := json.Marshal(notes)
	if len(notes) == 0 || err != nil || len(owner.Annotations) > 0 {
		return owner
	}
	noted := *owner
	noted.Annotations = map[string]string{v1alpha1.AddedByKey: string(text)}
	return &noted
}

// Writer is who makes a request.
type Writer struct {
	Username string
	InPod    bool
	// Manager is empty unless the request names a field manager, as every tool's does.
	Manager string
}

// nextNotes starts from the stored notes, so that no writer can drop or invent one.
func nextNotes(owner, old *object.Meta, writer Writer, p *config.Policy) string {
	if old == nil {
		return ""
	}
	notes := FinalizerSources(old)
	// An operator may copy the annotation into a pod template, so a note keeps its place.
	noteOf := func(finalizer string) *FinalizerSource {
		i := slices.IndexFunc(notes, func(n FinalizerSource) bool { return n.Finalizer == finalizer })
		if i < 0 {
			i, notes = len(notes), append(notes, FinalizerSource{Finalizer: finalizer})
		}
		return &notes[i]
	}
	account, isAccount := config.AccountOf(writer.Username)
	for _, name := range config.OperatorFinalizers(owner) {
		if isAccount && !old.HasFinalizer(name) {
			*noteOf(name) = FinalizerSource{Finalizer: name, Account: account.String(), InPod: writer.InPod, Manager: writer.Manager}
		}
	}
	for _, name := range config.OperatorFinalizers(old) {
		if old.Terminating() && !owner.HasFinalizer(name) && removesByHand(writer, old, p) {
			noteOf(name).ByHand = true
		}
	}
	text, err := json.Marshal(notes[max(0, len(notes)-maxNotes):])
	if len(notes) == 0 || err != nil {
		return ""
	}
	return string(text)
}

// removesByHand reports whether a writer who takes a finalizer off an owner is a person.
// The note of that is stored only if another finalizer, such as Sexton's, keeps the owner in place.
func removesByHand(writer Writer, owner *object.Meta, p *config.Policy) bool {
	return isTool(writer.Manager) && !isOperator(writer.Username, owner, p)
}

func isTool(manager string) bool { return manager != "" && !config.OperatorManager(manager) }

// isOperator reports whether a user is a declared operator, or one that put a finalizer on the owner.
func isOperator(username string, owner *object.Meta, p *config.Policy) bool {
	account, isAccount := config.AccountOf(username)
	return isAccount && (slices.Contains(p.Operators, account) ||
		slices.ContainsFunc(FinalizerSources(owner), func(n FinalizerSource) bool { return n.Account == account.String() }))
}

// Adder names the field manager that added a finalizer to an owner, if that is known.
func Adder(owner *object.Meta, finalizer string) string {
	for _, note := range FinalizerSources(owner) {
		if note.Finalizer == finalizer && note.Manager != "" {
			return note.Manager
		}
	}
	return owner.ManagerOf(finalizer)
}

// AddedByPipeline reports whether a finalizer came through a tool, or from
// whoever wrote the owner's spec. Such an account may go while the operator stays.
func AddedByPipeline(owner *object.Meta, finalizer string) bool {
	adder := Adder(owner, finalizer)
	return isTool(adder) || slices.ContainsFunc(owner.Managers, func(m object.Manager) bool { return m.Name == adder && m.Content })
}

// RemovedByHand reports whether a person took a finalizer off the owner, which is no progress of its operator's.
func RemovedByHand(owner *object.Meta, finalizer string) bool {
	return slices.ContainsFunc(FinalizerSources(owner), func(n FinalizerSource) bool { return n.Finalizer == finalizer && n.ByHand })
}
