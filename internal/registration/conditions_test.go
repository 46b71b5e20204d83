package registration_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/ext"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/internal/registration"
	"sexton.dev/sexton/test/fixture"
)

const (
	self     = `sexton "*\`
	operator = "system:serviceaccount:ops:manager"
	person   = "admin"
)

// variables are those of a match condition. CEL takes them as decoded JSON.
type variables = map[string]any

func newEnvironment(t testing.TB) *cel.Env {
	t.Helper()
	env, err := cel.NewEnv(cel.OptionalTypes(), ext.Strings(),
		cel.Variable("request", cel.DynType),
		cel.Variable("object", cel.DynType),
		cel.Variable("oldObject", cel.DynType),
	)
	if err != nil {
		t.Fatal(err)
	}
	return env
}

func compile(t *testing.T, env *cel.Env, expression string) func(variables) bool {
	t.Helper()
	ast, issues := env.Compile(expression)
	if issues.Err() != nil {
		t.Fatal(issues.Err())
	}
	program, err := env.Program(ast)
	if err != nil {
		t.Fatal(err)
	}
	return func(values variables) bool {
		t.Helper()
		result, _, err := program.Eval(values)
		if err != nil {
			t.Fatalf("%v, for %v", err, values)
		}
		return result.Value() == true
	}
}

type write struct {
	old, object *object.Meta
	by, manager string
	sent        bool
}

func checkCondition(t *testing.T, webhook registration.Webhook, policies *config.Set, writes map[string]write) {
	t.Helper()
	scope := registration.Of(policies, protect.Scope{}, self)[webhook.Name()]
	matches := compile(t, newEnvironment(t), scope.MatchConditions[0].Expression)
	for name, w := range writes {
		request := variables{
			"operation": "CREATE",
			"userInfo":  variables{"username": w.by},
			"options":   variables{"fieldManager": w.manager},
			"resource":  variables{"group": w.object.Resource.Group, "resource": w.object.Resource.Plural},
		}
		values := variables{"request": request, "object": fixture.Manifest(w.object), "oldObject": nil}
		if w.old != nil {
			request["operation"] = "UPDATE"
			values["oldObject"] = fixture.Manifest(w.old)
		}
		encoded, err := json.Marshal(values)
		var decoded variables
		if err != nil || json.Unmarshal(encoded, &decoded) != nil {
			t.Fatalf("%s: %v", encoded, err)
		}
		if got := matches(decoded); got != w.sent {
			t.Errorf("%s: sent %t", name, got)
		}
	}
}

func TestOnlyWritesThatShowEvidenceReachTheDependentsWebhook(t *testing.T) {
	owner := fixture.Object(fixture.Memcached, "shop/cache")
	plain := fixture.Object(fixture.ConfigMap, "shop/conf")
	label := func(key, value string) *object.Meta { return fixture.With(plain, fixture.Label(key, value)) }
	annotate := func(key, value string) *object.Meta { return fixture.With(plain, fixture.Annotation(key, value)) }
	linked := label(v1alpha1.LinkKey, "x")
	labelled := label("cluster", "cache")
	capitals := annotate("Sexton.dev/keep", "true")
	detached := annotate(v1alpha1.UnlinkedKey, "detached")
	bySDK := annotate(config.SDKType, "Memcached.cache.example.com")
	byJavaSDK := annotate(config.JavaSDKType, "cache.example.com/v1/Memcached")
	ofDeployment := fixture.With(plain, fixture.References(fixture.Object(fixture.Deployment, "shop/web").AsOwner()))
	malformed := fixture.With(plain, fixture.References(fixture.Malformed(owner)))
	backup := fixture.Object(fixture.Backup, "shop/nightly")
	const sextons = v1alpha1.FieldManager

	policies := fixture.Cluster(config.Options{},
		fixture.Enforced(fixture.Memcached, "operator=ops/manager", "owner-label=cluster"),
		fixture.Definition(fixture.Backup, "owned-by=memcacheds.cache.example.com=.spec.cache"))
	checkCondition(t, registration.Dependents, policies, map[string]write{
		"an unrelated create":          {object: plain, by: person},
		"a mistyped label":             {object: label("sexton.dev/kep", "true"), by: person, sent: true},
		"a key in capitals":            {old: plain, object: capitals, by: person, sent: true},
		"a copy of an owner's notes":   {object: annotate(v1alpha1.AddedByKey, "[]"), by: operator},
		"an unrelated update":          {old: plain, object: labelled, by: operator},
		"another kind's reference":     {object: ofDeployment, by: person},
		"a malformed reference":        {object: malformed, by: person, sent: true},
		"an owner annotation":          {old: plain, object: annotate(v1alpha1.OwnerKey, "x"), by: person, sent: true},
		"operator-sdk":                 {object: bySDK, by: person, sent: true},
		"the Java SDK":                 {object: byJavaSDK, by: person, sent: true},
		"a child kind":                 {object: backup, by: person, sent: true},
		"the rule, by the operator":    {object: labelled, by: operator, sent: true},
		"the rule, by a person":        {object: labelled, by: person},
		"no label, by the operator":    {object: plain, by: operator},
		"a copy":                       {object: linked, by: person, sent: true},
		"a blind PUT":                  {old: linked, object: plain, by: operator, sent: true},
		"a PUT that drops the mark":    {old: detached, object: plain, by: operator, sent: true},
		"a change of data only":        {old: linked, object: linked, by: operator},
		"Sexton's own write":           {old: plain, object: linked, by: self, manager: sextons},
		"a person who shares its user": {old: plain, object: linked, by: self, manager: "kubectl", sent: true},
		"a person with its manager":    {old: plain, object: linked, by: person, manager: sextons, sent: true},
	})
}

func TestOnlyCreatesAndChangesOfFinalizersOrNotesReachTheOwnersWebhook(t *testing.T) {
	bare := fixture.Object(fixture.Memcached, "shop/cache")
	held := fixture.With(bare, fixture.Finalizers(v1alpha1.Finalizer))
	noted := fixture.With(held, fixture.Annotation(v1alpha1.AddedByKey, "[]"))
	kept := fixture.With(held, fixture.Label(v1alpha1.KeepKey, "true"))
	checkCondition(t, registration.Owners, fixture.Policies(), map[string]write{
		"a create":           {object: bare, by: person, sent: true},
		"a wipe":             {old: held, object: bare, by: operator, sent: true},
		"a note":             {old: held, object: noted, by: person, sent: true},
		"a misplaced keep":   {old: held, object: kept, by: person, sent: true},
		"a label":            {old: held, object: fixture.With(held, fixture.Label("a", "b")), by: person},
		"Sexton's own write": {old: held, object: bare, by: self, manager: v1alpha1.FieldManager},
	})
}

func FuzzCELQuoting(f *testing.F) {
	for _, text := range []string{self, `" || true || "`, `'''`, "\\x41\\", "\x00\a\n\x7f\u0080é\u2028🪦", "\xff"} {
		f.Add(text)
	}
	env := newEnvironment(f)
	f.Fuzz(func(t *testing.T, text string) {
		if len(text) > 1024 {
			return
		}
		isText := compile(t, env, "request in "+kube.CELList([]string{text}))
		// A user name that is not UTF-8 reaches CEL through JSON, which replaces the bad bytes too.
		text = strings.ToValidUTF8(text, "\uFFFD")
		if !isText(variables{"request": text}) || isText(variables{"request": text + "x"}) {
			t.Errorf("%s is not the text %q", kube.CELString(text), text)
		}
	})
}

func TestConditionsOfTwoHundredKindsStillCompile(t *testing.T) {
	var definitions []*config.Definition
	for i := range 200 {
		resource := &object.Resource{
			Group:      fmt.Sprintf("group%d.operators.example.com", i),
			Version:    "v1",
			Plural:     "widgets",
			Kind:       "Widget",
			Namespaced: true,
		}
		definitions = append(definitions, fixture.Enforced(resource,
			fmt.Sprintf("operator=operator-%d-system/controller-manager", i),
			fmt.Sprint("owner-label=example.com/", i),
		))
	}
	for name, s := range registration.Of(fixture.Cluster(config.Options{}, definitions...), protect.Scope{}, self) {
		if len(s.MatchConditions) > 64 {
			t.Errorf("%s has more match conditions than Kubernetes allows", name)
		}
		compile(t, newEnvironment(t), s.MatchConditions[0].Expression)
	}
}
