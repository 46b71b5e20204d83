package object

import (
	"strings"
	"unicode"
)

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
