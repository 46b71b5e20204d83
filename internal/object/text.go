package object

import (
	"strings"
	"unicode"
)

// Clip makes text from the cluster short, and safe for a terminal.
func Clip(text string) string {
	const most = 400
	if len(text) > most {
		text = strings.ToValidUTF8(text[:most], "") + "..."
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}
