package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
)

func parse(args string) (*options, error) {
	o := &options{}
	flags := pflag.NewFlagSet("sexton", pflag.ContinueOnError)
	o.bindShared(flags)
	o.bind(flags)
	if err := flags.Parse(strings.Fields("--namespace=sexton-system " + args)); err != nil {
		return nil, err
	}
	return o, o.complete(flags)
}

func TestBadFlagStopsTheStartAndNamesItsCause(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("typo.yaml", []byte("defaults:\n  release-after: soon\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for arg, cause := range map[string]string{
		"--mode=enforec":                  "is not a mode",
		"--workers=0":                     "from 1 to 256",
		"--max-releases-per-minute=0":     "--mode=audit",
		"--max-records=0":                 "at least 1",
		"--record-ttl=30":                 "not a duration",
		"--kube-api-qps=-1":               "negative",
		"--namespace=Sexton":              "not a namespace's name",
		"--webhook-url=http://127.0.0.1":  "https://HOST:PORT",
		"--webhook-url=https://[::1]/sub": "https://HOST:PORT",
		"--config=absent.yaml":            "no such file",
		"--config=typo.yaml":              `line 2: defaults: sexton.dev/release-after: "soon" is not a duration`,
	} {
		flag, _, _ := strings.Cut(arg, "=")
		_, err := parse(arg)
		if err == nil || !strings.Contains(err.Error(), flag) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want %q", arg, err, cause)
		}
	}
}

func TestWebhookURLTurnsOffLeaderElectionAndTheDelayUnlessTheyAreAskedFor(t *testing.T) {
	const outside = "--webhook-url=https://127.0.0.1:9443"
	for args, want := range map[string]struct {
		host  string
		elect bool
		delay time.Duration
	}{
		"":      {"sexton.sexton-system.svc", true, 5 * time.Second},
		outside: {"127.0.0.1", false, 0},
		outside + " --leader-elect --shutdown-delay=2s": {"127.0.0.1", true, 2 * time.Second},
	} {
		o, err := parse(args)
		if err != nil {
			t.Fatalf("%q: %v", args, err)
		}
		if o.webhookHost != want.host || o.leaderElect != want.elect || o.shutdownDelay.Duration != want.delay {
			t.Errorf("%q: got %+v, want %+v", args, o, want)
		}
	}
}

func TestClusterMustBeNamed(t *testing.T) {
	home := t.TempDir()
	const kubeconfig = `{
		"current-context": "c",
		"contexts": [{"name": "c", "context": {"cluster": "c"}}],
		"clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}]}`
	if err := os.WriteFile(filepath.Join(home, "config"), []byte(kubeconfig), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	for variable, named := range map[string]bool{"": false, filepath.Join(home, "config"): true} {
		t.Setenv("KUBECONFIG", variable)
		_, err := new(options).restConfig(noRateLimit)
		if (err == nil) != named || err != nil && !strings.Contains(err.Error(), "--kubeconfig is required") {
			t.Errorf("KUBECONFIG=%q: got %v", variable, err)
		}
	}
}

func TestSettingsPageHasExactlyTheFlagsAndKeysThatExist(t *testing.T) {
	page, err := os.ReadFile("../../docs/reference/settings.md")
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
	flagOrEntry := regexp.MustCompile("(?m)`(--[a-z-]+)`|^\\| \\[?`([a-z]+-[a-z-]+)`")
	for _, match := range flagOrEntry.FindAllStringSubmatch(string(page), -1) {
		if name := match[1] + match[2]; !exists[name] {
			t.Errorf("the page has %s, which does not exist", name)
		}
	}
}
