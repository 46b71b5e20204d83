package main

import (
	"os"
	"strings"
	"testing"
)

func TestChartsReadmeDescribesEveryValue(t *testing.T) {
	want, err := readme("../sexton")
	if err != nil {
		t.Fatal(err)
	}
	if got, err := os.ReadFile("../sexton/README.md"); err != nil || string(got) != want {
		t.Errorf("the chart's README is out of date (%v): run `make chart-files`", err)
	}
}

func TestValueWithoutADescriptionIsNamed(t *testing.T) {
	_, err := table([]byte("metrics:\n  # Serves them.\n  enabled: true\n  port: 8443\n"))
	if err == nil || !strings.Contains(err.Error(), "values.yaml:4: describe metrics.port") {
		t.Errorf("got %v", err)
	}
}
