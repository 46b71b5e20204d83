package object

import (
	"strings"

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
