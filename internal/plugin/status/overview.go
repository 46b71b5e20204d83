package status

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/internal/registration"
)

// An overview is how Sexton and its kinds stand.
type overview struct {
	cli.ClusterState
	kinds []*kindOverview
	// targeted is true if only some kinds were asked about.
	targeted bool
	// forecasts has each terminating owner that is opted in.
	forecasts map[types.UID]*deletion.Forecast
	holds     []heldNamespace
	// builtIn are the open records of objects that are no custom resources.
	builtIn []*v1alpha1.Cleanup
	// leaks counts the unresolved releases.
	leaks int
	// alive are the restored owners that were never deleted.
	alive []*object.Meta
	// unreached are the resources of the webhook configurations that the API server does not reach.
	unreached []*object.Resource
}

type heldNamespace struct {
	*object.Meta
	hold protect.NamespaceHold
}

// A kindOverview is a kind that is shown.
type kindOverview struct {
	*config.Policy
	// operator is nil if none is declared and no owner has a finalizer. accounts are those that it is known by.
	operator *operator.Health
	accounts []string
	owners   []*object.Meta
	// records lack their manifests.
	records []*v1alpha1.Cleanup
}

func (o *overview) policies() (policies []*config.Policy) {
	for _, k := range o.kinds {
		if k.Mode > config.Off {
			policies = append(policies, k.Policy)
		}
	}
	return policies
}

// modeOf caps a mode by the controller's --mode.
func (o *overview) modeOf(mode config.Mode) v1alpha1.Mode {
	if mode == config.Enforce || o.Mode == v1alpha1.ModeOff {
		return o.Mode
	}
	return mode.Shown()
}

// isShown reports whether a kind is opted in, or has bad settings.
func isShown(p *config.Policy) bool { return p.Mode > config.Off || len(p.Errors) > 0 }

func restoredAndAlive(m *object.Meta) bool { return m.RestoredFrom() != "" && !m.Terminating() }

// typicalOwner returns an owner with its operator's finalizer. Failing that it returns any owner, or only the kind.
func (k *kindOverview) typicalOwner() (owner *object.Meta, finalizer string) {
	for _, m := range k.owners {
		if finalizers := config.OperatorFinalizers(m); len(finalizers) > 0 {
			return m, finalizers[0]
		}
	}
	if len(k.owners) > 0 {
		return k.owners[0], ""
	}
	return &object.Meta{Resource: k.Resource}, ""
}

// problems counts what a person has to put right.
func (o *overview) problems() int {
	n := len(o.alive) + len(o.Policies.BadNamespaces()) + len(o.MissingRights(o.policies())) + len(o.unreached)
	for _, k := range o.kinds {
		n += len(k.Errors)
	}
	return n
}

// explain says whether Sexton is healthy, and what it does for each kind.
func (o *overview) explain() *report.Report {
	r := o.NewReport(nil, "", nil)
	optedIn := report.Count(len(o.kinds), "kind") + " opted in."
	switch {
	case o.Sexton == cli.Absent:
		r.Summary = "Sexton is not installed."
	case o.Sexton == cli.Down:
		r.Summary = "Sexton is down: its Deployment in " + o.SextonNamespace + " " + o.Outage + "."
		r.Next.Add("See why", object.Kubectl("describe", "-n", o.SextonNamespace, "deployment/sexton"))
	case o.Sexton == cli.PresenceUnknown:
		r.Summary = "Whether Sexton is healthy is not known, because it or its settings could not be read."
	case o.ConfigUnseen:
		r.Summary = "Sexton is registered, with " + optedIn
		r.AddNote("It runs outside the cluster, so neither its health nor its --config can be seen from here.")
	default:
		r.Summary = "Sexton is running, with " + optedIn
	}
	if n := o.problems(); n > 0 {
		r.Summary += " It has " + report.Count(n, "problem") + "."
	}

	if o.Mode != v1alpha1.ModeEnforce {
		r.Findings = append(r.Findings, report.Factf(report.NotEnforced,
			"Sexton runs with --mode=%s, so it releases, collects and holds nothing", o.Mode))
	}
	r.Findings = append(r.Findings, o.MissingRights(o.policies())...)
	for _, resource := range o.unreached {
		configuration := &object.Meta{Resource: resource, Name: config.InstallationName}
		message := "the API server does not reach its webhooks: " + registration.UnreachedAdvice
		r.Findings = append(r.Findings, report.About(configuration, report.WebhookNotReached, message))
	}
	for _, m := range o.alive {
		f := report.About(m, report.RestoreUnfinished,
			"was restored and is ALIVE, so its operator may provision it again. To delete it:")
		f.Record = m.RestoredFrom()
		r.Findings = append(r.Findings, f.WithCommand(cli.RestoreCommand(f.Record)))
	}
	for _, name := range o.Policies.BadNamespaces() {
		problem := o.Policies.Namespace(name).Problem
		r.Findings = append(r.Findings, report.Factf(report.BadSettings, "namespace %s: %s", name, problem))
	}
	for _, p := range o.Policies.All() {
		for _, warning := range p.Ignored {
			r.Findings = append(r.Findings, report.Factf(report.SettingsWarning, "CRD %s: %s", p.Name(), warning))
		}
	}
	for _, k := range o.kinds {
		r.Findings = append(r.Findings, o.explainKind(k))
	}
	r.Findings = append(r.Findings, o.namespaces()...)
	for _, cleanup := range o.builtIn {
		r.Findings = append(r.Findings, report.AboutReference(cleanup.Spec.Owner, report.Waits, cleanup.Status.Message))
	}
	if o.leaks > 0 {
		f := counted(report.Leak, o.leaks, "%s may have left something behind", "unresolved release")
		r.Findings = append(r.Findings, f)
		r.Next.Add("See what may have leaked", cli.ListLeaksCommand())
	}
	r.Operators = o.rows()
	o.addSteps(r)
	return r
}

// namespaces lists those that are opted in, those that are held, and the pauses.
func (o *overview) namespaces() []report.Finding {
	var optedIn, held []report.Finding
	for _, namespace := range o.Policies.Namespaces() {
		if namespace.Mode > config.Off {
			mode := string(namespace.Mode.Shown())
			f := report.About(protect.Identify(namespace), report.OptedIn, "opted in to "+mode)
			f.Value = mode
			optedIn = append(optedIn, f)
		}
	}
	if len(optedIn) == 0 && len(o.kinds) > 0 && o.Sexton != cli.PresenceUnknown {
		optedIn = append(optedIn, report.Factf(report.OptedIn, "no namespace is opted in"))
	}
	for _, namespace := range o.holds {
		held = append(held, report.Under(namespace.Meta, cli.NamespaceHoldFindings(namespace.hold, nil))...)
	}
	return report.Merge(slices.Concat(optedIn, held, o.Pauses()))
}

// addSteps adds what comes next for each operator.
func (o *overview) addSteps(r *report.Report) {
	if len(r.Operators) == 0 && o.Sexton == cli.Present {
		r.AddNote("To opt an operator in, run kubectl sexton enable GROUP --namespaces NAMES.")
	}
	for _, row := range r.Operators {
		if !row.NextRelease.IsZero() {
			pause := append([]string{"sexton", "pause"}, o.targets(row)...)
			r.Next.Add("To prevent the releases for "+row.Name, object.Kubectl(pause...))
		}
	}
}

// targets are the arguments that name an operator's kinds: each API group that is wholly its own, or else the CRDs.
func (o *overview) targets(row report.OperatorRow) (targets []string) {
	for _, name := range row.Kinds {
		group := o.Policies.Named(name).Resource.Group
		isAnothers := func(p *config.Policy) bool {
			return strings.HasSuffix(p.Name(), "."+group) && !slices.Contains(row.Kinds, p.Name())
		}
		if !slices.ContainsFunc(o.Policies.Active(), isAnothers) {
			name = group
		}
		if !slices.Contains(targets, name) {
			targets = append(targets, name)
		}
	}
	return targets
}

func (o *overview) explainKind(k *kindOverview) report.Finding {
	mode := o.modeOf(k.Mode)
	f := report.Factf(report.Kind, "%s: %s, %s", k.Name(), mode, report.Count(len(k.owners), "owner"))
	f.Field = k.Name()
	f.Value = string(mode)
	f.Count = len(k.owners)
	f.WideOnly = true

	state := report.Factf(report.Operator, "no operator is declared, and no owner has a finalizer of one")
	if k.operator != nil {
		state = cli.OperatorState(k.operator.State, k.operator.Evidence)
	}
	f.Details = slices.Concat([]report.Finding{state}, o.settings(k), o.waiting(k), audited(k.records))
	return f
}

// settings lists what is wrong with a kind's settings, and then those in force.
func (o *overview) settings(k *kindOverview) (findings []report.Finding) {
	for _, problem := range k.Problems() {
		findings = append(findings, report.Factf(report.BadSettings, "%s", problem))
	}
	values := o.Policies.InForce(k.Policy)
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if key == v1alpha1.ModeKey {
			continue
		}
		f := report.Factf(report.Setting, "%s: %.200s", strings.TrimPrefix(key, v1alpha1.Prefix), values[key])
		f.Field = key
		f.Value = values[key]
		findings = append(findings, f)
	}
	return findings
}

// waiting lists a kind's unfinished deletions, by the phase of their records.
func (o *overview) waiting(k *kindOverview) []report.Finding {
	var findings []report.Finding
	recorded := map[v1alpha1.ObjectReference]bool{}
	for _, cleanup := range k.records {
		if cleanup.Status.Phase != v1alpha1.PhaseFinished {
			findings = append(findings, o.unfinished(k, cleanup))
			recorded[cleanup.Spec.Owner] = true
		}
	}
	for _, m := range k.owners {
		if m.Terminating() && !recorded[m.Identity()] {
			f := report.About(m, report.Waits, "terminating, with no record")
			findings = append(findings, f.WithCommand(cli.Command(m, "sexton why")))
		}
	}
	return report.Merge(findings)
}

func (o *overview) unfinished(k *kindOverview, cleanup *v1alpha1.Cleanup) report.Finding {
	ref := cleanup.Spec.Owner
	phase := cleanup.Status.Phase
	f := report.AboutReference(ref, report.Waits, string(phase))
	if phase == v1alpha1.PhaseRetrying { // The owner has gone.
		return f.WithCommand(cli.ShowRecordCommand(cleanup.Name))
	}
	owner := &object.Meta{Resource: k.Resource, Namespace: ref.Namespace, Name: ref.Name}
	// A record keeps its deadline when Sexton stops, or loses a right.
	_, idle := o.Inaction(owner)
	outdated := idle && o.Sexton != cli.PresenceUnknown
	if phase == v1alpha1.PhaseWaiting && cleanup.Status.Mode == v1alpha1.ModeEnforce && !outdated {
		for _, entry := range cleanup.Status.Finalizers {
			if entry.State == v1alpha1.FinalizerWaiting && entry.ReleaseAt != nil {
				f.Message = "Waiting, and Sexton releases it"
				f.ReleaseAt = entry.ReleaseAt.Time
			}
		}
	}
	return f.WithCommand(cli.Command(owner, "sexton why"))
}
