//go:build promtool

package chart

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func promtool(t *testing.T, args ...string) {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), cmp.Or(os.Getenv("PROMTOOL"), "promtool"), args...).CombinedOutput()
	if err != nil {
		t.Errorf("promtool %s: %v\n%s", strings.Join(args, " "), err, output)
	}
}

func checkRules(t *testing.T, rules any) {
	t.Helper()
	content, err := json.Marshal(rules)
	must(t, err)
	path := filepath.Join(t.TempDir(), "rules.yaml")
	must(t, os.WriteFile(path, content, 0o600))
	promtool(t, "check", "rules", path)
}

func TestPromtoolAcceptsTheRenderedRules(t *testing.T) {
	t.Parallel()
	checkRules(t, render(t, everything)["PrometheusRule/sexton"].Object["spec"])
}

func TestPromtoolSeesEachAlertFireAndStayQuiet(t *testing.T) {
	t.Parallel()
	promtool(t, "test", "rules", "testdata/alerts.yaml")
}

func TestPromtoolAcceptsTheDashboardsQueries(t *testing.T) {
	t.Parallel()
	var dashboard struct {
		Panels []struct {
			Targets []struct{ Expr string }
		}
	}
	configMap := as[corev1.ConfigMap](t, render(t, everything), "ConfigMap/sexton-dashboard")
	must(t, json.Unmarshal([]byte(configMap.Data["sexton.json"]), &dashboard))
	variables := strings.NewReplacer("$kind", ".*", "$__rate_interval", "5m")
	var rules []map[string]string
	for i, panel := range dashboard.Panels {
		rules = append(rules, map[string]string{
			"record": fmt.Sprint("panel_", i),
			"expr":   variables.Replace(panel.Targets[0].Expr),
		})
	}
	if len(rules) == 0 {
		t.Fatal("the dashboard has no panels")
	}
	checkRules(t, map[string]any{"groups": []any{map[string]any{"name": "dashboard", "rules": rules}}})
}
