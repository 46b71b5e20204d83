package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// A pager has the descriptions of the alerts that have not been followed yet, by name.
type pager struct {
	terminal
	alerts map[string]string
}

func newPager(term terminal) pager {
	t := term.t
	text, err := os.ReadFile(filepath.Join(harness.Root(t), "charts", "sexton", "files", "alerts.yaml"))
	var file struct {
		Groups []struct {
			Rules []struct {
				Alert       string
				Annotations struct{ Description string }
			}
		}
	}
	if err != nil || yaml.Unmarshal(text, &file) != nil {
		t.Fatalf("reading the alerts: %v", err)
	}
	p := pager{terminal: term, alerts: map[string]string{}}
	for _, rule := range file.Groups[0].Rules {
		p.alerts[rule.Alert] = rule.Annotations.Description
	}
	t.Cleanup(func() {
		if len(p.alerts) > 0 && !t.Failed() {
			t.Errorf("no command of these alerts was run: %v", p.alerts)
		}
	})
	return p
}

var alertCommand = regexp.MustCompile(`"kubectl sexton ([^"]*)"`)

// answer runs the first command of an alert about a kind, which must show the cause. It returns the second, if any.
func (p pager) answer(alert, kind string, cause ...string) (second []string) {
	p.t.Helper()
	commands := alertCommand.FindAllStringSubmatch(strings.ReplaceAll(p.alerts[alert], "{{ $labels.kind }}", kind), -1)
	delete(p.alerts, alert)
	if len(commands) == 0 {
		p.t.Fatalf("%s names no command", alert)
	}
	result := p.run(strings.Fields(commands[0][1])...)
	// Text is wrapped, and the branches of its tree come between the lines.
	words := strings.Join(strings.Fields(strings.ReplaceAll(result.Stdout, "│", "")), " ")
	expectMention(p.t, "the answer to "+alert+result.Stderr, words, cause...)
	if len(commands) > 1 {
		return strings.Fields(commands[1][1])
	}
	return nil
}

func TestCommandsOfEachAlertShowItsCauseAndStopTheRelease(t *testing.T) {
	env := harness.Private(t)
	s := openShop(env, append(patient, harness.Set("release-limit", "1/1h"))...)
	refusing := env.Operator(s.operator.Namespace, "vault-operator")
	vaults := env.Kind("Vault", harness.InGroup("vault.example.com"), harness.Declare(refusing))
	s.startSexton()
	p, kind := newPager(s.terminal(t)), s.memcached.Name
	cache, store := s.finalizedOwner("cache"), s.finalizedOwner("store")
	guarded := s.operator.AddFinalizer(s.owner("guarded"), "cephcluster.ceph.rook.io")
	vault := refusing.AddFinalizer(s.Create(vaults.New(s.namespace, "vault")), "vault.example.com/seal")
	s.stuckBehindDeadWebhook(cache)
	s.deleteEach([]*harness.Object{store, guarded, vault})
	s.AwaitEvent(cache, "ReleaseScheduled")

	p.answer("SextonDeletionStuck", kind, "guarded", "protected by default")
	pause := p.answer("SextonReleaseDue", kind, "Gone", "does not exist", "cache", "release-after-gone")
	p.ask(pause...)
	s.expectPauseHolds(cache)

	p.ask("resume", kind, "--yes")
	// The metrics also count a release that is only announced, which the dead webhook refuses at first.
	s.Eventually("an owner is released", func() bool {
		return slices.ContainsFunc(s.Records(s.memcached), func(record v1alpha1.Cleanup) bool {
			return record.Status.Totals.Released > 0
		})
	})
	s.AwaitMetric(1, "sexton_owners_over_release_limit", "kind", kind)
	s.AwaitMetric(1, "sexton_releases_unresolved", "kind", kind)
	pause = p.answer("SextonReleaseLimitReached", kind, "Gone", "release-limit")
	p.ask(pause...)
	s.AwaitMetric(0, "sexton_owners_over_release_limit", "kind", kind)
	p.answer("SextonReleased", kind, "release-after-gone", "Its operator was Gone")
	p.answer("SextonReleaseUnresolved", kind, "kubectl sexton resolve")

	p.answer("SextonOperatorNotFinishing", vaults.Name, "Running", "vault", "refusing on purpose")

	s.Update(vaults.CRD, harness.Annotation(v1alpha1.ReleaseAfterKey, "soon"))
	p.answer("SextonBadSettings", vaults.Name, v1alpha1.ReleaseAfterKey, "soon")

	s.Sexton.Kill()
	p.answer("SextonWebhookNotReached", kind, "does not reach its webhooks")

	installed := installWith(t, env)
	s.Update(vaults.CRD, harness.Annotation(v1alpha1.ModeKey, "enforce"),
		harness.Annotation(v1alpha1.ReleaseAfterKey, ""))
	p.answer("SextonCannotWatch", "", "lacks the right to get, list", vaults.Name)
	s.SetStatus(installed.deployment, map[string]any{"readyReplicas": 0})
	p.answer("SextonDown", "", "has no ready pod")
}
