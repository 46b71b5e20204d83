package redact_test

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"sexton.dev/sexton/internal/redact"
)

func manifestOf(t *testing.T, fields string, hidden ...string) redact.Manifest {
	t.Helper()
	var m redact.Manifest
	manifest := "{apiVersion: a.example.com/v1, kind: Database, " + fields + "}"
	if err := yaml.Unmarshal([]byte(manifest), &m.Content); err != nil {
		t.Fatal(err)
	}
	for _, text := range hidden {
		path, err := redact.ParsePath(text)
		if err != nil {
			t.Fatal(err)
		}
		m.Hidden = append(m.Hidden, path)
	}
	return m
}

func TestIdentifiersAreShortNamesAndNothingElse(t *testing.T) {
	for fields, want := range map[string]string{
		`spec: {projectID: p1}, status: {url: "https://db", instanceID: 7100}`:  "7100 p1 https://db",
		`metadata: {name: x, annotations: {crossplane.io/external-name: db-1}}`: "db-1",
		`status: {secretRef: "arn:aws:secretsmanager:a@b", disk: vol-0123abcd}`: "vol-0123abcd " +
			"arn:aws:secretsmanager:a@b",
		`status: {url: "postgres://app:p@ss/w@db:5432/shop?sslkey=x#y"}`: "postgres://db:5432/shop",
		`status: {url: "https://token@git/x", host: "app:pw@db:3306"}`:   "db:3306 https://git/x",
		`status: {accountID: robot@project.iam}`:                         "robot@project.iam",
		`status: {url: "postgres://app:p?w@db"}`:                         "",
		`status: {endpoint: "Password=x;Host=y", name: "two words"}`:     "",
		`spec: {secretID: x, accessKeyId: x, credentials: {id: x}}`:      "",
		`spec: {license: 1b4e28ba-2fa1-11d2-883f-0016d3cca427, url: x}`:  "",
		`spec: {users: [{tenantID: x}]}, status: {id: REDACTED}`:         "",
		`status: {id: ` + strings.Repeat("x", 300) + `}`:                 "",
	} {
		var got []string
		for _, id := range manifestOf(t, fields, ".spec.users[*].tenantID").Identifiers() {
			got = append(got, id.Value)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %q, want %q", fields, got, want)
		}
	}
}

func TestQuoteHidesWhatItRepeatsOfAnyValue(t *testing.T) {
	m := manifestOf(t, `metadata: {name: orders-db}, spec: {
		password: "p@ss/w0rd!", phrase: my dog is big, pin: 4711,
		secretRef: {name: orders-login}, terminationPolicy: DoNotTerminate,
		init: "CREATE USER app IDENTIFIED BY 'open-sesame';", odd: "say\"cheese\\now"},
		status: {instanceID: db-7100-eu, conditions: [{message: deletion protection is enabled}]}`, ".spec.pin")
	for message, want := range map[string]string{
		`Invalid value: "p@ss/w0rd!": too weak`:         `Invalid value: "REDACTED": too weak`,
		`error near 'open-ses...' (4711), sorry.`:       `error near 'REDACTED...' (REDACTED), sorry.`,
		`my dog is big, they said`:                      `REDACTED REDACTED REDACTED REDACTED, they said`,
		`got say\"cheese\\now`:                          `got say\"REDACTED`,
		`dial "amqp://u:it's@q/v?key=k": refused`:       `dial "amqp://q/v": refused`,
		`open root:hunter2@tcp(db)/shop failed`:         `open tcp(db)/shop failed`,
		`deletion protection is enabled`:                "",
		`spec.password of orders-db is in orders-login`: "",
		`db-7100-eu is DoNotTerminate`:                  "",
		`cannot pull db:17@sha256:0a1b`:                 "",
		strings.Repeat("x", 2040) + " p@ss/w0rd!":       strings.Repeat("x", 2040) + " ...",
	} {
		if want == "" {
			want = message
		}
		if got := m.Quote(message); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestCostIsInProportionToSize(t *testing.T) {
	allocated := func(depth, width int) uint64 {
		var tree any = slices.Repeat([]any{"token=a-value"}, width)
		for range depth {
			tree = map[string]any{"id": []any{tree}}
		}
		m := redact.Manifest{Content: map[string]any{"status": tree}, Hidden: []redact.Path{{"status", "other"}}}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		m.Quote(fmt.Sprint(m.Identifiers()))
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	if shallow, deep := allocated(10, 10_000), allocated(1000, 10_000); deep > 2*shallow {
		t.Errorf("a shallow manifest takes %d bytes, and a deep one of nearly the same size %d", shallow, deep)
	}
}

func TestPathsReadAsTheyAreWrittenAndNeverNameTheObject(t *testing.T) {
	m := manifestOf(t, `metadata: {annotations: {example.com/pin: x}}, spec: {users: [{pin: x}]}`)
	m.Content = map[string]any{"metadata": m.Content["metadata"], "spec": m.Content["spec"]}
	m.Walk(func(leaf redact.Leaf) {
		if again, err := redact.ParsePath(leaf.Path.String()); err != nil || !slices.Equal(again, leaf.Path) {
			t.Errorf("%s reads as %s, %v", leaf.Path, again, err)
		}
	})
	for _, bad := range []string{"", ".", ".spec..pin", ".spec[", ".kind", ".metadata", ".metadata.name"} {
		if path, err := redact.ParsePath(bad); err == nil {
			t.Errorf("%q reads as %s", bad, path)
		}
	}
}
