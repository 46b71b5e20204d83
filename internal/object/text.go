package object

import (
	"strings"
	"unicode"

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

// Kubectl is a command line that is safe to paste into a shell. A mark that it sets outlasts Flux's next apply.
func Kubectl(args ...string) string {
	line := "kubectl " + shellescape.QuoteCommand(args)
	if args[0] == "annotate" || args[0] == "label" {
		line += " --field-manager=" + v1alpha1.FieldManager
	}
	return line
}

// Command is the kubectl command that applies verb, such as "sexton release", to the object.
func (m *Meta) Command(verb string, args ...string) string {
	line := strings.Fields(verb)
	if m.Namespace != "" {
		line = append(line, "-n", m.Namespace)
	}
	line = append(line, m.Resource.String()+"/"+m.Name)
	return Kubectl(append(line, args...)...)
}

// Clip makes text from the cluster short, and safe for a terminal.
func Clip(text string) string {
	const most = 400
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, Shorten(text, most))
}

// Shorten cuts text after most bytes, never inside a character, and marks the cut.
func Shorten(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "..."
}
