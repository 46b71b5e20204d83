package redact

import (
	"regexp"
	"strings"
	"unicode"
)

const (
	// longestQuote bounds the work, and is more than any record, Event or report shows.
	longestQuote = 2048
	// A word echoes a value if they have this many bytes in a row in common. Fewer would match by chance.
	echoLength = 6
	// shortestHidden is the least length at which a value that the setting redact names is looked for.
	shortestHidden = 3
)

var (
	// word leaves out the quotation marks and the punctuation around it.
	word = regexp.MustCompile("[^\\s\"'`(\\[{]([^\\s\"'`]*[^\\s\"'`)\\]}.,:;])?")
	// address is a URL, or a data source name with a password. An image with a digest is neither.
	address     = regexp.MustCompile(`[a-zA-Z][\w+.-]*://[^\s"]*[^\s"'),.:;]|[\w.-]+:[^\s"]+@[^\s"]*[^\s"'),.:;]`)
	imageDigest = regexp.MustCompile(`@sha256:[0-9a-f]+$`)
	// describingKey matches the words of a key whose value names or classifies something. A message needs such values.
	describingKey = regexp.MustCompile(
		`(^|_)(name|namespace|kind|version|type|policy|mode|phase|state|reason|region|image)$`)
)

// Quote makes somebody else's message about the object fit to repeat. A webhook, a validation rule
// or a condition may echo any part of any value, so each word that does is replaced, secret or not.
// It takes time in proportion to the manifest.
func (m Manifest) Quote(message string) string {
	if len(message) > longestQuote {
		// A word that is cut in two could no longer be recognized.
		notSpace := func(r rune) bool { return !unicode.IsSpace(r) }
		message = strings.TrimRightFunc(message[:longestQuote], notSpace) + "..."
	}
	message = address.ReplaceAllStringFunc(message, func(found string) string {
		if imageDigest.MatchString(found) {
			return found
		}
		return bareURL(found)
	})

	echoes := echoesIn(message)
	m.Walk(func(leaf Leaf) {
		if len(leaf.Key) <= longestField {
			echoes.mark(leaf.Key, public)
		}
		if isPublic(leaf) {
			echoes.mark(leaf.Text, public)
			return
		}
		if isProse(leaf) {
			return
		}
		echoes.mark(leaf.Text, private)
		// Each word of a phrase, or a whole hidden value, may be too short for an echo.
		phrase := len(leaf.Text) >= echoLength && strings.Contains(leaf.Text, " ")
		if phrase || leaf.Hidden && len(leaf.Text) >= shortestHidden {
			echoes.markWhole(message, leaf.Text)
		}
	})
	for _, identifier := range m.Identifiers() {
		echoes.mark(identifier.Value, public)
	}
	return echoes.hide(message)
}

func isPublic(leaf Leaf) bool {
	if leaf.Hidden {
		return false
	}
	describes := describingKey.MatchString(words(leaf.Key)) && !strings.ContainsAny(leaf.Text, " \n=@")
	return describes || leaf.Path.identifies()
}

// isProse reports whether a leaf is itself one of the operator's messages, which would otherwise hide itself.
func isProse(leaf Leaf) bool {
	if leaf.Hidden || leaf.Path[0] != "status" {
		return false
	}
	return leaf.Key == "message" || strings.Contains(leaf.Text, " ") && !strings.Contains(leaf.Text, "\n")
}

// A source says where in the manifest a piece of a message occurs.
type source int

// A piece that occurs in a public place is no secret, wherever else it occurs.
const (
	nowhere source = iota
	private
	public
)

// echoes records which parts of one message also occur in a manifest. Its size depends on the message alone.
type echoes struct {
	// pieces has each run of echoLength bytes in the message's words.
	pieces map[string]source
	// covered is true for each byte of the message that is part of a whole value.
	covered []bool
}

func echoesIn(message string) echoes {
	e := echoes{pieces: map[string]source{}, covered: make([]bool, len(message))}
	for _, text := range word.FindAllString(message, -1) {
		for end := echoLength; end <= len(text); end++ {
			e.pieces[text[end-echoLength:end]] = nowhere
		}
	}
	return e
}

func (e echoes) mark(text string, from source) {
	for end := echoLength; end <= len(text); end++ {
		piece := text[end-echoLength : end]
		if known, inMessage := e.pieces[piece]; inMessage && from > known {
			e.pieces[piece] = from
		}
	}
}

// markWhole marks each place at which the message has the whole of a value.
func (e echoes) markWhole(message, value string) {
	for from := 0; ; {
		at := strings.Index(message[from:], value)
		if at < 0 {
			return
		}
		start := from + at
		from = start + len(value)
		for i := start; i < from; i++ {
			e.covered[i] = true
		}
	}
}

func (e echoes) hide(message string) string {
	var clean strings.Builder
	copied := 0
	for _, span := range word.FindAllStringIndex(message, -1) {
		if start, end := span[0], span[1]; e.isPrivate(message, start, end) {
			clean.WriteString(message[copied:start] + Placeholder)
			copied = end
		}
	}
	return clean.String() + message[copied:]
}

// isPrivate reports whether a word of the message has anything private in it.
func (e echoes) isPrivate(message string, start, end int) bool {
	for i := start; i < end; i++ {
		beginsEcho := i+echoLength <= end && e.pieces[message[i:i+echoLength]] == private
		if e.covered[i] || beginsEcho {
			return true
		}
	}
	return false
}
