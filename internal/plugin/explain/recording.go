package explain

import (
	"fmt"

	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/record"
)

// Releases reports whether the plan removes a finalizer by force.
func (c *Consent) Releases() bool { return len(c.releases) > 0 }

// CannotRecord offers a file to somebody who cannot store a record or a manifest in the cluster.
func CannotRecord(f *Family, refusal error, ignorePause bool) *report.Report {
	summary := fmt.Sprintf("Nothing was changed: a release needs a record, and a Secret in namespace %s for the manifest.", f.SextonNamespace)
	r := f.report(f.Subject, summary, []report.Finding{fact(report.Failure, "%v", refusal)})
	var flags []string
	if ignorePause {
		flags = append(flags, "--ignore-pause")
	}
	r.Next = append(r.Next, report.Step{Purpose: "Keep both in a file instead", Command: record.ReleaseToFile(f.Subject, flags...)})
	return r
}
