package redact_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"sexton.dev/sexton/internal/redact"
)

func redacted(t *testing.T, spec string, paths ...string) (string, redact.Secrets) {
	t.Helper()
	whole := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte("{apiVersion: a.example.com/v1, kind: Database, metadata: {name: orders}, spec: {"+spec+"}}"), whole); err != nil {
		t.Fatal(err)
	}
	var extra []redact.Path
	for _, text := range paths {
		path, err := redact.ParsePath(text)
		if err != nil {
			t.Fatal(err)
		}
		extra = append(extra, path)
	}
	secrets := redact.Manifest(whole, extra)
	text, err := json.Marshal(whole.Object["spec"])
	if err != nil {
		t.Fatal(err)
	}
	return string(text), secrets
}

func TestSecretsGoWhereverTheyAre(t *testing.T) {
	for _, spec := range []string{
		`password: hunter2`, `adminPassword: hunter2`, `DB_PASSWORD_PROD: hunter2`, `password: 20202`, `passwordHash: hunter2`,
		`APIToken: hunter2`, `privateKey: hunter2`, `apikey: hunter2`, `clientSecret: hunter2`, `secret: hunter2`, `secretAccessKey: hunter2`,
		`tokens: [hunter2]`, `credentials: {inline: {json: hunter2}}`, `password: {value: hunter2}`, `example.com/token: hunter2`,
		`env: [{name: PGPASSWORD, value: hunter2}]`, `params: [{key: db.password, value: hunter2}]`,
		`args: [--password, hunter2]`, `args: [--password=hunter2]`, `command: "run --password hunter2 -v"`,
		`url: "postgres://app:hunter2@db/orders"`, `url: "redis://:p@ss/hunter2@db"`, `url: "https://db/?user=a&password=hunter2&x=1"`,
		`dsn: "app:hunter2@tcp(db:3306)/orders"`, `dsn: "host=db password='a hunter2' user=a"`, `dsn: "Server=db;Pwd=hunter2;"`,
		`dsn: "jdbc:oracle:thin:app/hunter2@db"`, `config: '{"password": "hunter2"}'`, `config: "user: a\npassword: hunter2\n"`,
		`pem: "-----BEGIN RSA PRIVATE KEY-----\nhunter2\n-----END RSA PRIVATE KEY-----"`,
		`extra: [{kind: Secret, stringData: {name: hunter2}}]`, `password: hunter2, message: "login with hunter2 failed"`,
		`many: "` + strings.Repeat("token=hunter2 ", 500) + `"`,
	} {
		if got, secrets := redacted(t, spec); strings.Contains(got, "hunter2") || strings.Contains(got, "20202") || len(secrets.Fields) == 0 {
			t.Errorf("%.80s became %.80s, with the fields %v", spec, got, secrets.Fields)
		}
	}
}

func TestEveryToolsCopyOfTheManifestIsDropped(t *testing.T) {
	whole := &unstructured.Unstructured{}
	whole.SetAnnotations(map[string]string{
		"kubectl.kubernetes.io/last-applied-configuration": "{}", "objectset.rio.cattle.io/applied": "H4sIAAAA",
		"banzaicloud.com/last-applied": "UEsDBBQA", "kapp.k14s.io/original": "{}", "example.com/id": "db-7",
	})
	redact.Manifest(whole, nil)
	if got := whole.GetAnnotations(); len(got) != 1 || got["example.com/id"] != "db-7" {
		t.Errorf("these annotations are left: %v", got)
	}
}

func TestReferencesAndIdentifiersStay(t *testing.T) {
	for _, spec := range []string{
		`secretName: db`, `existingSecret: db-login`, `passwordSecretRef: {name: db, key: password}`, `imagePullSecrets: [{name: registry}]`,
		`password: {valueFrom: {secretKeyRef: {name: db, key: pw}}}`, `credentials: {name: db, namespace: shop, key: pw}`,
		`env: [{name: PASSWORD, valueFrom: {secretKeyRef: {name: db, key: pw}}}, {name: REGION, value: north}]`,
		`tokenTTL: 3600, usePassword: true, accessKeyID: AKIA1, kmsKeyId: k-1, passthrough: x`,
		`arn: "arn:aws:secretsmanager:eu-west-1:1:secret:db-x1"`, `url: "https://db.example.com:8443/a?b=c"`, `image: "db:1@sha256:ab"`,
		`secrets.example.com/instance: i-1`,
	} {
		if got, secrets := redacted(t, spec); len(secrets.Fields) > 0 {
			t.Errorf("%s became %s", spec, got)
		}
	}
}

func TestNamedPathsGoAndAreReportedAsTheyCanBeSet(t *testing.T) {
	got, secrets := redacted(t, `users: [{pin: "1", id: a}, {pin: 2}], vault: {a: {x: "3"}}, a.b/c: "4"`, "spec.users[*].pin", ".spec.vault.*.x", `.spec['a.b/c']`)
	if want := `[.spec["a.b/c"] .spec.users[0].pin .spec.users[1].pin .spec.vault.a.x]`; fmt.Sprint(secrets.Fields) != want || strings.ContainsAny(got, "1234") {
		t.Errorf("got %s and %v, want %s", got, secrets.Fields, want)
	}
	for _, field := range secrets.Fields {
		if again, err := redact.ParsePath(field.String()); err != nil || again.String() != field.String() {
			t.Errorf("%s reads back as %s, %v", field, again, err)
		}
	}
	for _, bad := range []string{"", ".", "spec..a", "spec.a[", "{.spec.a}", "metadata.name", "kind"} {
		if path, err := redact.ParsePath(bad); err == nil {
			t.Errorf("%q was read as %s", bad, path)
		}
	}
}

func TestMessagesLoseWhatTheyQuote(t *testing.T) {
	_, secrets := redacted(t, `password: 'hun"ter2'`)
	got := secrets.Text(`spec.password: Invalid value: "hun\"ter2": hun"ter2 is weak, unlike mysql://a:other@db`)
	if want := `spec.password: Invalid value: "REDACTED": REDACTED is weak, unlike mysql://a:REDACTED@db`; got != want {
		t.Errorf("got %s", got)
	}
}
