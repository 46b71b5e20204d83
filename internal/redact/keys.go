package redact

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"sexton.dev/sexton/internal/object"
)

// These match a key's words, as Words joins them.
var (
	secretWords = regexp.MustCompile(`pass(word|wd|phrase|code)|(^|_)(pass|pwd|pw|creds|sig|authorization|kubeconfig|dockerconfigjson)(_|$)|` +
		`token|secret|credential|(api|private|access|account|auth|client|encryption|licen[cs]e|master|shared|signing|ssh|tls)_?keys?(_|$)`)
	// aboutSecret ends a key that says where a secret is or what it is like, and not what it is.
	aboutSecret = regexp.MustCompile(`_(refs?|references?|from|selector|names?|namespace|file|path|dir|ids?|arn|url|uri|endpoint|` +
		`ttl|length|policy|type|kind|mode|source|provider|store|version|seconds|days|duration|interval|expiry|expiration|at|time|timestamp)$|` +
		`(existing|password|token)_secret_\w*key$`)
	// namesSecret ends a key such as existingSecret, whose value is a Secret's name, unless it is an inlineSecret.
	namesSecret  = regexp.MustCompile(`_secrets?$`)
	inlineSecret = regexp.MustCompile(`(^|_)(api|app|auth|aws|client|consumer|cookie|hmac|jwt|key|oauth2?|session|shared|signing|token|webhook)_secrets?$`)
	// pointsAway is a key, under a secret-looking one, that is a part of a reference.
	pointsAway = regexp.MustCompile(`^(name|namespace|kind|api_version|api_group|source|type|path|user|username)$|_(refs?|from|name|namespace)$`)
)

// stems has a part of everything that secretWords matches.
var stems = []string{"pass", "pw", "cred", "sig", "authorization", "config", "token", "secret", "key"}

// Words writes a key in lower case, with an underscore between its words: dbInstanceID becomes db_instance_id.
func Words(key string) string {
	var words strings.Builder
	letters := []rune(key)
	for i, r := range letters {
		begins := i > 0 && unicode.IsUpper(r) && (unicode.IsLower(letters[i-1]) || unicode.IsDigit(letters[i-1]) ||
			unicode.IsUpper(letters[i-1]) && i+2 < len(letters) && unicode.IsLower(letters[i+1]))
		if begins {
			words.WriteByte('_')
		}
		if !unicode.IsLetter(r) && !unicode.IsDigit(r) {
			r = '_'
		}
		words.WriteRune(unicode.ToLower(r))
	}
	return strings.Trim(words.String(), "_")
}

// secretKey reports whether a key looks as if a secret were under it. value is what is there, if that is text.
func secretKey(key, value string) bool {
	// Most keys have none of these, which spares a large manifest the expressions.
	if lower := strings.ToLower(key); !slices.ContainsFunc(stems, func(stem string) bool { return strings.Contains(lower, stem) }) {
		return false
	}
	// The domain before an annotation's name says nothing of its value.
	words := Words(key[strings.LastIndex(key, "/")+1:])
	reference := namesSecret.MatchString(words) && !inlineSecret.MatchString(words) && object.ValidName(value)
	return secretWords.MatchString(words) && !aboutSecret.MatchString(words) && !reference
}

// secret reports whether the keys that lead to a leaf mark all of it as a secret. The innermost that says anything wins.
func (l Leaf) secret() bool {
	last := len(l.Path) - 1
	if list, ok := l.parents[last].([]any); ok && indexOf(l.Path[last]) > 0 {
		flag, _ := list[indexOf(l.Path[last])-1].(string)
		if strings.HasPrefix(flag, "-") && !strings.Contains(flag, "=") && !strings.HasPrefix(l.Text, "--") && secretKey(flag, l.Text) {
			return true
		}
	}
	secret, text := false, ""
	for i, key := range l.Path {
		fields, isMap := l.parents[i].(map[string]any)
		if !isMap {
			continue
		}
		if fields["kind"] == "Secret" && (key == "data" || key == "stringData") {
			return true
		}
		if i == last || i == last-1 && isIndex(l.Path[last]) {
			text = l.Text
		}
		if secretKey(meaning(fields, key), text) {
			secret = true
		} else if secret && partOfReference(fields, key) {
			secret = false
		}
	}
	return secret
}

// meaning is the key, or for the value of a pair, as in a list of environment variables, the pair's name.
func meaning(fields map[string]any, key string) string {
	for _, label := range []string{"name", "key"} {
		if name, ok := fields[label].(string); ok && key == "value" {
			return name
		}
	}
	return key
}

func partOfReference(fields map[string]any, key string) bool {
	return pointsAway.MatchString(Words(key)) || key == "key" && (fields["name"] != nil || fields["secretName"] != nil)
}
