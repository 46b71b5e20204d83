package chart

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/test/fixture"
)

func TestMistakesAreRefusedByName(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		"replicaCount: 3":                                            "replicaCount",
		"mode: on":                                                   "mode",
		"mode: null":                                                 "mode",
		"tls: {source: vault}":                                       "source",
		"tls: {source: secret}":                                      "tls.secretName",
		"webhook: {port: 443}":                                       "port",
		"rbac: {apiGroups: [Apps]}":                                  "apiGroups",
		"rbac: {extraResources: [pods/exec]}":                        "extraResources",
		"rbac: {selfGrant: true, confine: false}":                    "rbac.selfGrant needs rbac.confine",
		`rbac: {secrets: false, apiGroups: ["*"]}`:                   "includes Secrets",
		`rbac: {autopilot: true, apiGroups: ["*"]}`:                  "rbac.autopilot",
		"rbac: {readOnly: true}":                                     "rbac.readOnly needs mode=audit",
		"{mode: off, rbac: {readOnly: true}}":                        "rbac.readOnly needs mode=audit",
		"operators: {a: {operator: ops/a}}":                          "operator-finalizers",
		"defaults: {mode: enforce}":                                  "mode",
		"podLabels: {team: 7}":                                       "team",
		"metrics: {secured: false}":                                  "secured",
		"kinds: {Memcached: {}}":                                     "Memcached",
		"defaults: {owned-by: a.b.c=.spec.x}":                        "owned-by",
		"defaults: {resync: 10}":                                     "resync",
		"defaults: {workers: 0}":                                     "workers",
		"defaults: {workers: 1.5}":                                   "workers",
		"defaults: {relase-after: 1h}":                               "relase-after",
		"defaults: {release-after: soon}":                            "release-after",
		"resources: {limits: {memory: 512m}}":                        "memory",
		"metrics: {enabled: false, serviceMonitor: {enabled: true}}": "metrics.enabled",
		"metrics: {enabled: false, prometheusRule: {enabled: true}}": "metrics.enabled",
	} {
		if _, err := template(t, values); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: want an error about %s, got %v", values, want, err)
		}
	}
	if _, err := helm(t, "", "template", chartDir); err == nil || !strings.Contains(err.Error(), "image.repository") {
		t.Errorf("with no image: got %v", err)
	}
}

func TestSettingsReachSextonAsTextEvenAnUnquotedOff(t *testing.T) {
	t.Parallel()
	m := render(t, `
mode: off
defaults: {release-after: never}
kinds:
  as.example.com: {mode: off, workers: 4, inject-finalizer: false}
  bs.example.com:
    mode: enforce
    protect-finalizers: ["*.example.com/*", legacy]
    dependent-names: |
      {name}
      {name}-*
  "*.example.com": {keep-if: "!has(self.spec)"}
  cs.example.com: {keep-if: ""}
  removed.example.com: null
`)
	type settings map[string]string
	type cfg struct {
		Defaults settings
		Kinds    map[string]settings
	}
	want := cfg{settings{"release-after": "never"}, map[string]settings{
		"*.example.com":  {"keep-if": "!has(self.spec)"},
		"cs.example.com": {"keep-if": ""},
		"as.example.com": {"mode": "off", "workers": "4", "inject-finalizer": "false"},
		"bs.example.com": {
			"mode":               "enforce",
			"protect-finalizers": "*.example.com/*, legacy",
			"dependent-names":    "{name}\n{name}-*\n",
		},
	}}
	file := []byte(as[corev1.ConfigMap](t, m, "ConfigMap/sexton-config").Data["config.yaml"])
	var got cfg
	must(t, yaml.UnmarshalStrict(file, &got))
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
	if _, err := config.ParseFile(file); err != nil {
		t.Errorf("Sexton would not start: %v", err)
	}
	if args := controller(t, m).Args; !slices.Contains(args, "--mode=off") {
		t.Errorf("arguments: %q", args)
	}
	if maps.Equal(pods(t, m)["controller"].Annotations, pods(t, render(t, ""))["controller"].Annotations) {
		t.Error("new settings do not restart the pods")
	}
}

func TestSchemaKnowsEverySetting(t *testing.T) {
	t.Parallel()
	_, block, _ := strings.Cut(read(t, "../../api/v1alpha1/keys.go"), "// Annotations on a CRD")
	block, _, _ = strings.Cut(block, "\n)")
	want := []string{"mode"}
	for _, match := range regexp.MustCompile(`Prefix \+ "(.+)"`).FindAllStringSubmatch(block, -1) {
		want = append(want, match[1])
	}
	var schema struct {
		Definitions map[string]struct{ Properties map[string]json.RawMessage }
	}
	must(t, json.Unmarshal([]byte(read(t, chartDir+"/values.schema.json")), &schema))
	slices.Sort(want)
	if diff := cmp.Diff(want, slices.Sorted(maps.Keys(schema.Definitions["settings"].Properties))); diff != "" {
		t.Errorf("-API +schema:\n%s", diff)
	}
}

func TestGoMemLimitFollowsTheMemoryLimit(t *testing.T) {
	t.Parallel()
	for values, want := range map[string][]corev1.EnvVar{
		"resources: {limits: {memory: 1.5Gi}}":        {{Name: "GOMEMLIMIT", Value: "1382MiB"}},
		"resources: {limits: {memory: 200M}}":         {{Name: "GOMEMLIMIT", Value: "171MiB"}},
		"resources: {limits: null}":                   nil,
		"extraEnv: [{name: GOMEMLIMIT, value: 1GiB}]": {{Name: "GOMEMLIMIT", Value: "1GiB"}},
	} {
		if got := controller(t, render(t, values)).Env; !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", values, got, want)
		}
	}
}

func TestGracePeriodOutlastsTheShutdown(t *testing.T) {
	t.Parallel()
	for _, values := range []string{"shutdown: {timeoutSeconds: 120}", "shutdown: {delaySeconds: 120}"} {
		if got := *pods(t, render(t, values))["controller"].Spec.TerminationGracePeriodSeconds; got < 130 {
			t.Errorf("%s: the grace period is %d s", values, got)
		}
	}
}

func TestHooksRunWhereverTheControllerMay(t *testing.T) {
	t.Parallel()
	m := render(t, `
image: {digest: "sha256:`+strings.Repeat("a", 64)+`"}
imagePullSecrets: [{name: registry}]
nodeSelector: {pool: system}
tolerations: [{operator: Exists}]
priorityClassName: high
affinity:
  podAntiAffinity: {}
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: Exists}]}]
commonLabels: {team: platform}
podLabels: {tier: system}
podAnnotations: {sidecar.istio.io/inject: "false"}
`)
	for name, pod := range pods(t, m) {
		spec := pod.Spec
		for value, present := range map[string]bool{
			"imagePullSecrets":  len(spec.ImagePullSecrets) == 1,
			"nodeSelector":      spec.NodeSelector["pool"] == "system",
			"tolerations":       len(spec.Tolerations) == 1,
			"priorityClassName": spec.PriorityClassName == "high",
			"affinity":          spec.Affinity != nil && spec.Affinity.NodeAffinity != nil,
			"image":             strings.HasPrefix(spec.Containers[0].Image, "sexton:dev@sha256:"),
			"commonLabels":      pod.Labels["team"] == "platform",
			"podLabels":         pod.Labels["tier"] == "system",
			"podAnnotations":    pod.Annotations["sidecar.istio.io/inject"] == "false",
		} {
			if !present {
				t.Errorf("%s lacks the value %s: %+v", name, value, pod)
			}
		}
		antiAffinity := spec.Affinity != nil && spec.Affinity.PodAntiAffinity != nil
		if antiAffinity != (name == "controller") {
			t.Errorf("%s has anti-affinity: %t", name, antiAffinity)
		}
	}
	for key, object := range m {
		if object.GetLabels()["team"] != "platform" {
			t.Errorf("%s lacks commonLabels", key)
		}
	}
}

func TestSchedulingValuesMayBeBlank(t *testing.T) {
	t.Parallel()
	for name, pod := range pods(t, render(t, "{affinity: null, nodeSelector: null, tolerations: null}")) {
		if pod.Spec.Affinity != nil {
			t.Errorf("%s has the affinity %+v", name, pod.Spec.Affinity)
		}
	}
}

func TestHostNetworkRollsWithoutASpareNode(t *testing.T) {
	t.Parallel()
	m := render(t, "{hostNetwork: true, webhook: {port: 10260}}")
	spec := as[appsv1.Deployment](t, m, "Deployment/sexton").Spec
	if !spec.Template.Spec.HostNetwork || spec.Strategy.RollingUpdate.MaxSurge.IntValue() != 0 {
		t.Errorf("want the host's network and no surge: %+v", spec)
	}
	c := controller(t, m)
	if c.Ports[0].ContainerPort != 10260 || !slices.Contains(c.Args, "--webhook-bind-address=:10260") {
		t.Errorf("the port is not used: %+v", c)
	}
}

func TestValuesOfTheFirstReleaseStillWork(t *testing.T) {
	t.Parallel()
	values := read(t, "testdata/first-values.yaml")
	m := render(t, values)

	cfg, err := config.ParseFile([]byte(as[corev1.ConfigMap](t, m, "ConfigMap/sexton-config").Data["config.yaml"]))
	must(t, err)
	p := fixture.Cluster(config.Options{File: cfg},
		fixture.Definition(fixture.Memcached)).Kind(fixture.Memcached.GroupKind())
	neverReleases := p.ReleaseAfter == config.Never && !p.ReleaseFinalizers
	if p.Mode != config.Enforce || !neverReleases || !p.HasRule() || p.Workers != 4 {
		t.Errorf("the settings came out as %+v, with the errors %v", p.Settings, p.Errors)
	}
	args := controller(t, m).Args
	for _, want := range []string{"--mode=audit", "--workers=16", "--webhook-bind-address=:10260"} {
		if !slices.Contains(args, want) {
			t.Errorf("the arguments lack %s: %q", want, args)
		}
	}
	if replicas := *as[appsv1.Deployment](t, m, "Deployment/sexton").Spec.Replicas; replicas != 3 {
		t.Errorf("%d replicas", replicas)
	}

	// With --reuse-values, no value that has been added since has its default.
	chart := t.TempDir()
	must(t, os.CopyFS(chart, os.DirFS(chartDir)))
	must(t, os.WriteFile(filepath.Join(chart, "values.yaml"), []byte(read(t, "testdata/first-defaults.yaml")), 0o600))
	text, err := helm(t, values, "template", "sexton", chart)
	must(t, err)
	reused := parse(t, text)
	if diff := cmp.Diff(slices.Sorted(maps.Keys(m)), slices.Sorted(maps.Keys(reused))); diff != "" {
		t.Fatalf("with --reuse-values, the objects differ:\n%s", diff)
	}
	if diff := cmp.Diff(m, reused); diff != "" {
		t.Errorf("with --reuse-values:\n%s", diff)
	}
}
