package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
)

func TestSettingsPageHasExactlyTheFlagsAndKeysThatExist(t *testing.T) {
	page, err := os.ReadFile("../../docs/settings.md")
	if err != nil {
		t.Fatal(err)
	}
	command := newCommand()
	command.InitDefaultVersionFlag()
	exists := map[string]bool{}
	command.LocalFlags().VisitAll(func(flag *pflag.Flag) { exists["--"+flag.Name] = true })
	for _, key := range config.Keys() {
		exists[strings.TrimPrefix(key, v1alpha1.Prefix)] = true
	}

	for name := range exists {
		if !strings.Contains(string(page), "`"+name+"`") {
			t.Errorf("the page lacks %s", name)
		}
	}
	flagOrEntry := regexp.MustCompile("(?m)`(--[a-z-]+)`|^- `([a-z]+-[a-z-]+)`")
	for _, match := range flagOrEntry.FindAllStringSubmatch(string(page), -1) {
		if name := match[1] + match[2]; !exists[name] {
			t.Errorf("the page has %s, which does not exist", name)
		}
	}
}
