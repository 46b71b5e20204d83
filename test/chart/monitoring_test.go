package chart

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"sexton.dev/sexton/internal/metrics"
)

var metricName = regexp.MustCompile(`sexton_[a-z_]+`)

func metricNames() []string {
	registry, descriptions := prometheus.NewRegistry(), make(chan *prometheus.Desc)
	metrics.Register(registry)
	go func() { registry.Describe(descriptions); close(descriptions) }()
	var names []string
	for description := range descriptions {
		names = append(names, metricName.FindString(description.String()))
	}
	return names
}

func TestAlertsDashboardAndManualUseOnlyMetricsThatExist(t *testing.T) {
	t.Parallel()
	names := metricNames()
	for _, path := range []string{chartDir + "/files/alerts.yaml", chartDir + "/files/dashboard.json", "../../docs/monitoring.md"} {
		for _, name := range metricName.FindAllString(read(t, path), -1) {
			if !slices.Contains(names, strings.TrimSuffix(name, "_bucket")) {
				t.Errorf("%s: there is no metric %s", path, name)
			}
		}
	}
}

func TestEveryMetricAndAlertIsDocumented(t *testing.T) {
	t.Parallel()
	manual := read(t, "../../docs/monitoring.md")
	alerts := regexp.MustCompile(`Sexton[A-Z]\w+`).FindAllString(read(t, chartDir+"/files/alerts.yaml"), -1)
	for _, name := range slices.Concat(metricNames(), alerts) {
		if !strings.Contains(manual, "| `"+name+"` |") {
			t.Errorf("docs/monitoring.md lacks %s", name)
		}
	}
}
