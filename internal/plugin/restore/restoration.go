package restore

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/leaks"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/record"
	"sexton.dev/sexton/internal/redact"
)

// An assignment is one --set or --set-json.
type assignment struct {
	path redact.Path
	// value is decoded JSON.
	value any
}

// A restoration is a released owner that is to be handed back to its operator.
type restoration struct {
	cli.ClusterState
	*leaks.Leak
	// owner has only its resource and its name.
	owner *object.Meta

	// recorded is the manifest as it was stored, and manifest is what to create.
	recorded, manifest *unstructured.Unstructured
	// assigned has the paths that --set has filled.
	assigned []redact.Path
	// unfilled has the redacted fields that --set has not filled.
	unfilled []string

	// accounts are those of the operator that anything runs as, and workloads run as them.
	accounts  []config.Account
	workloads []record.Workload
	// unstoppable names the accounts' pods that no workload would stop.
	unstoppable []string
	// webhooks are the operator's own for the owner, which the restore may get past.
	webhooks []bypass.Webhook
	// after has the records of the same operator whose turn in a batch comes before this one's.
	after []string
}

// mayStart reports whether an operator is stopped for this record, or for one whose turn is over before this one's.
func (r *restoration) mayStart(stop record.Stop) bool {
	return stop.Record == r.Name || slices.Contains(r.after, stop.Record)
}

// stops counts the workloads that an earlier run has left stopped for this record.
func (r *restoration) stops() (n int) {
	for _, w := range r.workloads {
		if w.Stopped != nil && w.Stopped.Record == r.Name {
			n++
		}
	}
	return n
}

// operatorKey is the same for restorations that stop the same workloads.
func (r *restoration) operatorKey() string {
	var uids []string
	for _, w := range r.workloads {
		uids = append(uids, string(w.UID))
	}
	slices.Sort(uids)
	return strings.Join(uids, ",")
}

func (r *restoration) restoreCommand() string { return cli.RestoreCommand(r.Name) }

// goneAgain reports whether the record has a restore whose owner no longer exists.
func (r *restoration) goneAgain() bool { return r.Status.Restoration != nil && r.Restored() == nil }

// handedBack reports whether an earlier run has created and deleted the owner, and put that on record.
func (r *restoration) handedBack() bool {
	noted := r.Status.Restoration
	if noted == nil {
		return false
	}
	restored := r.Restored()
	return restored == nil || restored.UID == noted.UID && restored.Terminating()
}

// prepareManifest makes the manifest to create from the recorded one.
func (r *restoration) prepareManifest(assignments []assignment) error {
	r.manifest = r.recorded.DeepCopy()
	// The rest of the metadata was the first owner's. A stale owner reference would have the new owner deleted
	// before it has its status.
	delete(r.manifest.Object, "metadata")
	labels := r.recorded.GetLabels()
	annotations := map[string]string{}
	maps.Copy(annotations, r.recorded.GetAnnotations())
	sextons := func(key, _ string) bool { return strings.HasPrefix(key, v1alpha1.Prefix) }
	maps.DeleteFunc(labels, sextons)
	maps.DeleteFunc(annotations, sextons)
	r.manifest.SetLabels(labels)
	r.manifest.SetAnnotations(annotations)

	for _, a := range assignments {
		if err := a.path.Set(r.manifest.Object, a.value); err != nil {
			return fmt.Errorf("--set %s: %w", a.path, err)
		}
		r.assigned = append(r.assigned, a.path)
	}
	r.findUnfilled()

	var finalizers []string
	for _, entry := range r.Released() {
		finalizers = append(finalizers, entry.Name)
	}
	r.manifest.SetNamespace(r.owner.Namespace)
	r.manifest.SetName(r.owner.Name)
	r.manifest.SetFinalizers(finalizers)
	return redact.Path{"metadata", "annotations", v1alpha1.RestoredFromKey}.Set(r.manifest.Object, r.Name)
}

// findUnfilled looks for the placeholder itself, because a record lists only the first 100 redacted fields.
func (r *restoration) findUnfilled() {
	if len(r.Spec.Redacted) == 0 {
		return
	}
	const most = 100
	redact.Manifest{Content: r.manifest.Object, Hidden: r.assigned}.Walk(func(leaf redact.Leaf) {
		assigned := leaf.Hidden
		if !assigned && len(r.unfilled) < most && strings.Contains(leaf.Text, redact.Placeholder) {
			r.unfilled = append(r.unfilled, leaf.Path.String())
		}
	})
}

// checkSafe refuses a restore that would not be exact, or whose operator might see the owner alive.
func (r *restoration) checkSafe() error {
	if len(r.unfilled) > 0 {
		return fmt.Errorf("an earlier version redacted the manifest of %s, and its operator must not act on a part "+
			"of it. Give each of these its value with --set PATH=TEXT or --set-json PATH=JSON: %s",
			r.owner, strings.Join(r.unfilled, ", "))
	}
	if len(r.unstoppable) > 0 {
		return leaks.Refusef(r.restoreCommand(),
			"the operator must not see the owner alive, and its pod %s belongs to no Deployment or StatefulSet "+
				"that could be scaled to zero. Stop it yourself, and start it again after:", r.unstoppable[0])
	}
	for _, w := range r.workloads {
		if w.Stopped != nil && !r.mayStart(*w.Stopped) {
			return leaks.Refusef(cli.RestoreCommand(w.Stopped.Record),
				"another restore has stopped %s (%s). If that is no longer running, scale it up, "+
					"or finish that one first:", w, v1alpha1.StoppedKey)
		}
	}
	return nil
}

// allowBypass lets the restore get past the operator's own webhooks, unless the settings forbid that. It then
// refuses a restore that would stop those webhooks.
func (r *restoration) allowBypass(own []bypass.Webhook) error {
	p := r.Policies.KindIn(r.owner.Resource.GroupKind(), r.owner.Namespace)
	if p == nil || p.BypassDeadWebhooks {
		r.webhooks = own
		return nil
	}
	if len(own) > 0 && len(r.workloads) > 0 {
		return fmt.Errorf("webhook %s may stop answering with the operator, and cannot be passed while %s",
			own[0].Name, p.DescribeSetting(v1alpha1.BypassDeadWebhooksKey, "false"))
	}
	return nil
}

// bypassable picks the operator's own from the webhooks that did not answer.
func (r *restoration) bypassable(dead []bypass.Webhook) (own []bypass.Webhook) {
	for _, w := range dead {
		same := func(allowed bypass.Webhook) bool { return allowed.String() == w.String() }
		if slices.ContainsFunc(r.webhooks, same) {
			own = append(own, w)
		}
	}
	return own
}

// redacted keeps out of sight what the setting redact names, and what --set has given.
func (r *restoration) redacted(content map[string]any) redact.Manifest {
	return redact.Manifest{Content: content, Hidden: slices.Concat(r.HiddenPaths(r.Policies), r.assigned)}
}

// quote makes a refusal of the manifest fit to repeat.
func (r *restoration) quote(message string) string {
	return r.redacted(r.manifest.Object).Quote(message)
}

// explainPlan says what the restore will do. existing is the owner, if an earlier run has created it.
func (r *restoration) explainPlan(existing *unstructured.Unstructured) *report.Report {
	plan := r.NewReport(nil, "Restoring "+cli.Describe(r.Spec.Owner)+":", nil)
	plan.Subject = &r.Spec.Owner
	var stops, bypasses, starts []report.Finding
	for _, w := range r.workloads {
		if w.Wanted() == 0 {
			plan.AddNote(fmt.Sprintf("%s is scaled to zero, and stays so. The clean-up runs once you scale it up.", w))
			continue
		}
		stops = append(stops, report.Factf(report.OperatorStopped,
			"stops the operator: scales %s to zero, and waits for its pods to end", w))
		starts = append(starts, report.Factf(report.OperatorStarted,
			"scales %s back to %d, also after an error or Ctrl-C", w, w.Wanted()))
	}
	for _, w := range r.webhooks {
		bypasses = append(bypasses, report.Factf(report.Bypassed,
			"exempts its own writes from webhook %s for a moment, if that does not answer", w.Name))
	}
	plan.Findings = slices.Concat(stops, bypasses, r.planForOwner(existing), starts)
	if len(r.accounts) == 0 {
		plan.AddNote("No operator was found in the cluster. If one runs elsewhere, or is not declared in " +
			v1alpha1.OperatorKey + ", stop it until this is done: it must not see the owner alive.")
	}
	plan.AddNote("The operator's clean-up may also delete what the release kept, such as volumes.")
	return plan
}

// explainPlans makes one plan of those for several owners. It tells once of what is done to their operator.
func explainPlans(plans []*report.Report, owners int, refused []report.Finding) *report.Report {
	all := &report.Report{Summary: "Restoring " + report.Count(owners, "owner") + ":"}
	var before, each, after []report.Finding
	for _, plan := range plans {
		var own []report.Finding
		for _, f := range plan.Findings {
			switch f.Reason {
			case report.OperatorStopped, report.Bypassed:
				before = append(before, f)
			case report.OperatorStarted:
				after = append(after, f)
			default:
				own = append(own, f)
			}
		}
		each = append(each, report.AboutReference(*plan.Subject, report.Restorable, "", own...))
		for _, note := range plan.Notes {
			all.AddNote(note)
		}
		all.Unread = plan.Unread
	}
	all.Findings = report.Merge(slices.Concat(before, each, after, report.Section(report.Left, "leaves out", refused)))
	return all
}

// planForOwner says what happens to the owner itself.
func (r *restoration) planForOwner(existing *unstructured.Unstructured) []report.Finding {
	ids := leaks.Identifiers(r.redacted(r.recorded.Object).Identifiers())
	if existing == nil {
		finalizers := strings.Join(r.manifest.GetFinalizers(), ", ")
		creates := report.Factf(report.Restorable,
			"creates it with its recorded status and finalizer %s, and deletes it", finalizers)
		return append([]report.Finding{creates}, ids...)
	}
	resumes := report.Factf(report.RestoreUnfinished,
		"an earlier restore has created it; gives it its recorded status, and deletes it")
	findings := append([]report.Finding{resumes}, ids...)
	const overwrites = "overwrites what its operator has written since, which you must then clean up yourself: "
	statusNow := r.redacted(map[string]any{"status": existing.Object["status"]})
	for _, f := range leaks.Identifiers(statusNow.Identifiers()) {
		if slices.ContainsFunc(ids, func(id report.Finding) bool { return id.Value == f.Value }) {
			continue
		}
		f.Reason = report.Overwritten
		f.Message = overwrites + f.Message
		findings = append(findings, f)
	}
	return findings
}

// explainWaiting says that the restored owner waits for its operator.
func (r *restoration) explainWaiting() *report.Report {
	waits := report.Factf(report.Restoring,
		"Sexton does not release it again. The record is resolved once its operator has finished")
	waits.Record = r.Name
	return &report.Report{
		Subject:  &r.Spec.Owner,
		Summary:  cli.Describe(r.Spec.Owner) + " is restored and deleted, and waits for its operator.",
		Findings: []report.Finding{waits},
		Next:     report.Steps{{Purpose: "See what it waits for", Command: cli.Command(r.owner, "sexton why")}},
	}
}
