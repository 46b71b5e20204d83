package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/test/harness"
)

// A platform is one operator with five kinds, and an owner in each of 30 namespaces. Nothing is opted in.
type platform struct {
	*harness.Env
	operator         *harness.Operator
	group            string
	kinds            []*harness.Kind
	owners, children []*harness.Object
}

func openPlatform(env *harness.Env) *platform {
	p := &platform{Env: env, operator: env.Operator(env.PlainNamespace("ops"), "cache-operator")}
	for _, name := range []string{"Memcached", "Valkey", "Proxy", "Shard", "Replica"} {
		p.kinds = append(p.kinds, env.Kind(name, harness.NotOptedIn(), harness.ManagedBy(p.operator)))
	}
	p.group = p.kinds[0].Group
	for i := range 30 {
		namespace := env.PlainNamespace(fmt.Sprintf("team-%02d", i))
		owner := p.operator.AddFinalizer(env.Create(p.kinds[i%5].New(namespace, "cache")), memcachedFinalizer)
		p.owners = append(p.owners, owner)
		p.children = append(p.children, env.Create(harness.ConfigMap(namespace, "settings", harness.NamesOwner(owner))))
	}
	return p
}

func (a answer) onlyRow() (report.OperatorRow, answer) {
	a.t.Helper()
	if len(a.Operators) != 1 {
		a.t.Fatalf("want one row:\n%s", a.text)
	}
	a.Findings = a.Operators[0].Findings
	return a.Operators[0], a
}

func TestOperatorGoesFromNothingToAuditToEnforceInThreeCommands(t *testing.T) {
	env := harness.Private(t)
	p := openPlatform(env)
	outside := env.PlainNamespace("other")
	env.Sexton.Start()
	term := terminal{t, env}

	term.ask("enable", p.group, "--namespaces", "team-*, ci-*", "--yes")

	p.operator.ScaleToZero()
	stuck := p.owners[:6]
	for _, owner := range stuck {
		env.Delete(owner)
	}
	for _, owner := range stuck {
		env.AwaitPhase(owner, v1alpha1.PhaseWaiting)
	}

	status := term.ask("status")

	if optedIn := status.expect(report.OptedIn, "audit"); len(optedIn.Objects) != 30 {
		t.Errorf("want 30 namespaces in audit mode:\n%s", status.text)
	}
	row, verdict := status.onlyRow()
	got := fmt.Sprint(row.Name, row.Accounts, row.State, row.Modes,
		len(row.Kinds), len(row.Namespaces), row.Owners, row.Stuck, row.NextRelease.IsZero())
	want := fmt.Sprint(p.group, []string{p.operator.ID()}, v1alpha1.OperatorDown, []string{"audit"}, 5, 30, 30, 6, true)
	if got != want {
		t.Errorf("the row is %s, want %s", got, want)
	}
	verdict.expectListed(report.Released, stuck...)
	verdict.expectListed(report.Deferred, p.children[:6]...)
	verdict.expect(report.Needed, "24 owners")
	if text := term.run("status").Stdout; strings.Count(text, "\n") > 30 || !strings.Contains(text, "NEXT RELEASE") {
		t.Errorf("want a table, and a short answer:\n%s", text)
	}
	expectMention(t, "the wide answer", term.run("status", "-o", "wide").Stdout, "release-after-down: 15m", "team-29")
	env.Untouched(p.children...)

	term.ask("enable", p.group, "--mode", "enforce", "--yes")

	for i, owner := range p.owners[6:] {
		env.Await(p.children[6+i], "is linked", linkedTo(owner))
	}
	row, _ = term.ask("status").onlyRow()
	if !slices.Equal(row.Modes, []v1alpha1.Mode{v1alpha1.ModeEnforce}) || row.NextRelease.IsZero() {
		t.Errorf("want enforce, and a coming release: %+v", row)
	}
	if labels := env.Get(harness.Namespace(outside)).GetLabels(); labels[v1alpha1.ModeKey] != "" {
		t.Errorf("a namespace that was not named has %v", labels)
	}
	expectFluxLeavesMarks(t, env.Get(p.kinds[0].CRD))
	expectFluxLeavesMarks(t, env.Get(harness.Namespace("team-00")))

	t.Run("one uninstalled operator is one finding", func(t *testing.T) {
		terminal{t, env}.expectOneFinding(p)
	})

	term.ask("disable", p.group, "--yes")
	env.Await(p.children[29], "is free", freeOfSexton)
	if rest := term.ask("status"); len(rest.Operators)+len(rest.with(report.OptedIn)) > 0 {
		t.Errorf("something is still opted in:\n%s", rest.text)
	}
}

func (term terminal) expectOneFinding(p *platform) {
	term.ask("pause", "--all", "--yes")
	p.operator.Uninstall()
	webhook := term.env.Validating(harness.Webhook(p.kinds[0], harness.ServiceBackend(p.operator.Namespace, "webhook")))

	scan := term.run("scan", "-A", "--stuck-after=0s").Stdout

	if !strings.Contains(scan, ": 1 finding.") || strings.Count(scan, "Gone") != 1 {
		term.t.Errorf("want one finding, which tells once of the operator:\n%s", scan)
	}
	expectMention(term.t, "the finding", scan, "Valkey", "Replica", "fails closed")
	term.env.Delete(webhook)
}

func TestEnableChangesNoMoreThanItMust(t *testing.T) {
	env := harness.Shared(t)
	term := terminal{t, env}
	enforcing, fresh := env.Namespace("shop"), env.PlainNamespace("shop-new")
	optedOut := env.NamespaceIn(v1alpha1.ModeOff, "shop-out")
	home := env.PlainNamespace("ops")
	kind := env.Kind("Memcached", harness.NotOptedIn(),
		harness.ManagedBy(env.Operator(home, "operator")), harness.ManagedBy(env.Operator(home, "dashboard")))
	env.Update(harness.Namespace(optedOut), harness.Label("team", home))
	env.Update(harness.Namespace(fresh), harness.Label("team", home))
	expectModes := func(want ...string) {
		t.Helper()
		got := []string{env.Get(kind.CRD).GetAnnotations()[v1alpha1.ModeKey]}
		for _, name := range []string{enforcing, fresh, optedOut} {
			got = append(got, env.Get(harness.Namespace(name)).GetLabels()[v1alpha1.ModeKey])
		}
		if !slices.Equal(got, want) {
			t.Fatalf("the kind and the namespaces have the modes %q, want %q", got, want)
		}
	}

	var values struct{ Kinds map[string]map[string]string }
	printed := term.run("enable", kind.Name, "--namespaces", fresh, "-o", "values").Stdout
	if err := yaml.UnmarshalStrict([]byte(printed), &values); err != nil || values.Kinds[kind.Name]["mode"] != "audit" {
		t.Errorf("want values in audit mode (%v):\n%s", err, printed)
	}
	expectMention(t, "the values' comment", printed, fresh)
	plan := term.ask("enable", kind.Name, "--namespaces", enforcing, "--mode=enforce", "--dry-run")
	plan.expect(report.Unchanged, home+"/dashboard", home+"/operator", "not declared")
	term.expectError([]string{"enable", kind.Name, "--namespaces", enforcing}, "--yes")
	term.expectError([]string{"enable", kind.Name, "--namespaces", "shopp"}, "no namespace", "shopp")
	term.expectError([]string{"enable", kind.Name, "--namespaces", "kube-system"}, "never acts")
	term.expectError([]string{"enable", kind.Name, "--namespaces", ""}, "empty")
	term.expectError([]string{"enable", kind.Name, "-l", "team=nobody"}, "no namespace is chosen")
	term.expectError([]string{"enable", "no-such.example.com"}, "no CRD")
	expectModes("", "enforce", "", "off")

	term.ask("enable", "crd/"+kind.Name, "-n", enforcing, "--mode=enforce", "--yes")
	expectModes("enforce", "enforce", "", "off")
	term.ask("enable", kind.Group, "-l", "team="+home, "--mode=audit", "--yes")
	expectModes("enforce", "enforce", "audit", "off")
	term.ask("enable", kind.Group, "--namespaces", enforcing+","+optedOut, "--yes")
	expectModes("enforce", "enforce", "audit", "audit")
	term.ask("enable", kind.Group, "--namespaces", enforcing, "--mode=audit", "--yes")
	expectModes("audit", "enforce", "audit", "audit")
	if declared := env.Get(kind.CRD).GetAnnotations()[v1alpha1.OperatorKey]; declared != "" {
		t.Errorf("%s was declared on a guess", declared)
	}
}

func TestOperatorWithRightsInOneNamespaceIsRunningBeforeItsFirstOwner(t *testing.T) {
	env := harness.Shared(t)
	shop := env.Namespace("shop")
	operator := env.Operator(env.PlainNamespace("ops"), "operator")
	kind := env.Kind("Memcached", harness.Set("operator", operator.ID()))
	operator.Grant(shop, kind.Rights())

	row, status := terminal{t, env}.ask("status", kind.Name).onlyRow()

	if row.State != v1alpha1.OperatorRunning {
		t.Errorf("want the operator Running:\n%s", status.text)
	}
}

func TestEnableDoesNotDeclareAPipelineTheOperator(t *testing.T) {
	s := memcachedShop{Env: harness.Shared(t)}
	s.namespace, s.memcached = s.Namespace("shop"), s.Kind("Memcached")
	pipeline := s.Account(s.PlainNamespace("ci"), "deployer")
	pipeline.Grant(s.namespace, s.memcached.Rights())
	pipeline.AddFinalizer(pipeline.Create(s.memcached.New(s.namespace, "cache", withSpec)), memcachedFinalizer)

	s.terminal(t).ask("enable", s.memcached.Name, "-n", s.namespace, "--yes")

	if declared := s.Get(s.memcached.CRD).GetAnnotations()[v1alpha1.OperatorKey]; declared != "" {
		t.Errorf("%s was declared", declared)
	}
}

func TestEnableAndDisableRefuseWhoeverCannotReadSextonsConfiguration(t *testing.T) {
	s := openShop(harness.Shared(t))
	admin := s.Account(s.namespace, "admin")
	admin.Grant("", harness.Rights("", "namespaces"),
		harness.Rights("apiextensions.k8s.io", "customresourcedefinitions"))

	for _, command := range []string{"enable", "disable"} {
		s.terminal(t).expectError([]string{command, s.memcached.Name, "--yes", "--as=" + admin.User()},
			"the opt-ins cannot be read", "--sexton-config")
	}
}

func TestEnableSaysHowFarItReaches(t *testing.T) {
	env := harness.Private(t)
	term := terminal{t, env}
	production, trial := env.Namespace("production"), env.PlainNamespace("trial")
	kind := env.Kind("Memcached", harness.NotOptedIn())
	global := env.Kind("Pool", harness.NotOptedIn(), harness.ClusterScoped())
	others := env.Kind("Machine", harness.NotOptedIn(),
		harness.EditCRD(func(crd *apiextensionsv1.CustomResourceDefinition) {
			crd.Spec.Group = "infrastructure." + crd.Spec.Group
			crd.Name = crd.Spec.Names.Plural + "." + crd.Spec.Group
		}))
	enable := []string{"enable", kind.Group, "--namespaces", trial, "--mode=enforce"}

	plan := term.ask(append(enable, "--dry-run")...)
	warnings := term.run(append(enable, "-o", "values")...).Stderr

	plan.expect(report.SettingsWarning, "in the whole cluster")
	plan.expectSilence(others.Name)
	expectMention(t, "the warnings", warnings, production, global.Name)
	enable[1] = "*." + kind.Group
	expectMention(t, "the plan", term.ask(append(enable, "--dry-run")...).text, others.Name)
}
