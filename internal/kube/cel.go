package kube

import (
	"strconv"
	"strings"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

// CELString is text as a CEL literal. Every escape that Go writes for valid UTF-8 means the same in CEL.
func CELString(text string) string { return strconv.QuoteToASCII(strings.ToValidUTF8(text, "\uFFFD")) }

// CELList is texts as a CEL list.
func CELList(texts []string) string {
	literals := make([]string, len(texts))
	for i, text := range texts {
		literals[i] = CELString(text)
	}
	return "[" + strings.Join(literals, ", ") + "]"
}

// CELOwnWrite is a match condition's term for the writes that Sexton makes as
// a user. The user alone would not do, because outside a cluster Sexton
// shares it with a person. A delete has no field manager.
func CELOwnWrite(username string) string {
	return "(request.userInfo.username == " + CELString(username) +
		` && (request.operation == "DELETE" || has(request.options.fieldManager) && request.options.fieldManager in ` +
		CELList([]string{v1alpha1.FieldManager, object.BareManager}) + "))"
}
