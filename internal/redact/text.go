package redact

import (
	"regexp"
	"slices"
	"strings"
)

var (
	// Each of these has the secret as its only group.
	embedded = []*regexp.Regexp{
		regexp.MustCompile(`(?s)-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(.+?)(?:-----END|$)`),
		regexp.MustCompile(`://[^\s:/"]*:([^\s"]+)@`),                            // A URL's password, which may itself have an @.
		regexp.MustCompile(`https?://([^\s:/@"]{20,})@`),                         // A token in the place of its user.
		regexp.MustCompile(`(?:^|[\s"'=])[\w.-]+:([^\s/]\S*)@(?:tcp|unix)?[(/]`), // The DSN of Go's MySQL driver.
		regexp.MustCompile(`jdbc:oracle:\w+:[^\s/@]+/(\S+)@`),
		regexp.MustCompile(`\b(?:Bearer|Basic) ([\w.~+/=-]{16,})`),
	}
	// A colon with nothing around it is left alone, since an ARN is full of them.
	assignment    = regexp.MustCompile(`(--[\w.-]+) +|([\w.-]+)(?:\\?["']\s*:\s*|\s*=\s*|:[ \t]+)`)
	assignedValue = regexp.MustCompile(`^(?:\\"(.*?)\\"|"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\s&;"'-][^\s&;"]*))`)
	// notAValue is how the API server goes on after a field's name, or a switch is set.
	notAValue = regexp.MustCompile(`^(Invalid|Required|Unsupported|Forbidden:|true|false|null|[{\[].*)?$`)
)

// inText replaces the secrets that a text gives away by its form, and returns them too.
func inText(text string) (clean string, found []string) {
	if !strings.ContainsAny(text, ":=-") && !strings.Contains(text, "Bearer ") && !strings.Contains(text, "Basic ") {
		return text, nil
	}
	hide := func(start, end int) {
		found = append(found, text[start:end])
		text = text[:start] + Placeholder + text[end:]
	}
	// Going backwards keeps the earlier offsets valid.
	for _, form := range embedded {
		matches := form.FindAllStringSubmatchIndex(text, maxPerText)
		if len(matches) == maxPerText {
			return Placeholder, nil
		}
		for _, match := range slices.Backward(matches) {
			hide(match[2], match[3])
		}
	}
	matches := assignment.FindAllStringSubmatchIndex(text, -1)
	for _, match := range slices.Backward(matches) {
		keyStart, keyEnd := group(match)
		key, at := text[keyStart:keyEnd], match[1]
		if !secretKey(key, "") {
			continue
		}
		start, end := group(assignedValue.FindStringSubmatchIndex(text[at:]))
		if value := text[at+start : at+end]; !notAValue.MatchString(value) && secretKey(key, value) {
			hide(at+start, at+end)
		}
		if len(found) >= maxPerText {
			return Placeholder, found
		}
	}
	return text, found
}

// maxPerText is how many secrets make a text one as a whole, which also bounds the work.
const maxPerText = 100

// group returns the offsets of the one group that took part in a match, or zeros.
func group(match []int) (start, end int) {
	for i := 2; i < len(match); i += 2 {
		if match[i] >= 0 {
			return match[i], match[i+1]
		}
	}
	return 0, 0
}
