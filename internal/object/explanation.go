package object

import (
	"strings"

	"al.essio.dev/pkg/shellescape"

	"sexton.dev/sexton/api/v1alpha1"
)

// Explanation says why something is so, and what a person can do about it.
type Explanation struct {
	Reason  v1alpha1.Reason
	Message string
	// Fix is a command, to which the end of Message leads. It may be empty.
	Fix string
}

// String is the explanation as records and Events give it.
func (e Explanation) String() string { return strings.TrimSpace(e.Message + " " + e.Fix) }

// Kubectl is a command line that is safe to paste into a shell.
func Kubectl(args ...string) string { return "kubectl " + shellescape.QuoteCommand(args) }

// Command is the kubectl command that applies verb, such as "sexton release", to the object.
func (m *Meta) Command(verb string, args ...string) string {
	line := strings.Fields(verb)
	if m.Namespace != "" {
		line = append(line, "-n", m.Namespace)
	}
	line = append(line, m.Resource.String()+"/"+m.Name)
	return Kubectl(append(line, args...)...)
}
