package config_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/test/fixture"
)

// asRegexp is a second reading of a glob, to hold the first against.
func asRegexp(glob string) *regexp.Regexp {
	return regexp.MustCompile(`(?s)^` + strings.ReplaceAll(regexp.QuoteMeta(glob), `\*`, ".*") + `$`)
}

func TestOnlyTheStarIsSpecialInAGlob(t *testing.T) {
	fixture.Check(t, func(t *rapid.T) {
		glob := rapid.StringMatching(`[ab**.?]{0,5}`).Draw(t, "glob")
		text := rapid.StringMatching(`[ab.*]{0,5}`).Draw(t, "text")
		if got := config.Glob(glob).Match(text); got != asRegexp(glob).MatchString(text) {
			t.Fatalf("Match = %t", got)
		}
	})
}

func TestPatternNamesEveryOwnerThatCouldHaveMadeAName(t *testing.T) {
	longest := strings.Repeat("a", 249)
	for _, c := range []struct {
		pattern, name string
		want          []string
	}{
		{"{name}", "db", []string{"db"}},
		{"{name}-*", "db", nil},
		{"{name}-*", "db-config", []string{"db"}},
		{"{name}-*", "db-2-config", []string{"db", "db-2"}},
		{"{name}*", "db2-config", []string{"db2", "db2-config"}},
		{"*{name}", "mydb", []string{"mydb"}},
		{"postgres-{name}-pdb", "postgres-a-b-pdb", []string{"a-b"}},
		{"postgres-{name}-pdb", "postgres-pdb", nil},
		{"postgres-{name}-pdb", "postgres--pdb", nil},
		{"{name}.conf", "dbxconf", nil},
		{"{name}-pdb", longest + "-pdb", []string{longest}},
	} {
		pattern, err := config.ParsePattern(c.pattern)
		if got := pattern.Owners(c.name); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s on %s: got %q, %v; want %q", c.pattern, c.name, got, err, c.want)
		}
	}
}

func FuzzPattern(f *testing.F) {
	f.Add("{name}-*", "db-2-config")
	f.Add("*-{name}-*", strings.Repeat("a-", 126))
	f.Add("x.{name}", `x.a"*'b`)
	f.Fuzz(func(t *testing.T, text, name string) {
		pattern, err := config.ParsePattern(text)
		if err != nil || len(name) > 253 {
			return
		}
		before, after, _ := strings.Cut(text, "{name}")
		for _, owner := range pattern.Owners(name) {
			fits := false
			for i := range len(name) {
				rest, found := strings.CutPrefix(name[i:], owner)
				fits = fits || found && asRegexp(before).MatchString(name[:i]) && asRegexp(after).MatchString(rest)
			}
			if owner == "" || !fits {
				t.Errorf("%s cannot yield %q for owner %q", pattern, name, owner)
			}
		}
	})
}
