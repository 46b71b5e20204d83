package report

import (
	"fmt"
	"slices"
	"strings"
)

// Merge makes one finding of all that say the same about objects of one kind,
// at every level. It keeps their order, and shares no memory with its argument.
func Merge(findings []Finding) []Finding {
	merged := []Finding{}
	at := map[string]int{}
	for _, f := range findings {
		f.Objects, f.Details = slices.Clone(f.Objects), Merge(f.Details)
		var shape strings.Builder
		f.describeShape(&shape)
		if i, seen := at[shape.String()]; seen {
			merged[i].absorb(f)
		} else {
			at[shape.String()], merged = len(merged), append(merged, f)
		}
	}
	return merged
}

func (f *Finding) describeShape(shape *strings.Builder) {
	fmt.Fprintf(shape, "(%q%q%q%q%t%d", f.Reason, f.Message, f.Finalizer, f.OperatorState, f.ReleaseAt.IsZero(), f.Order)
	if len(f.Objects) > 0 {
		fmt.Fprintf(shape, "%q%q", f.Objects[0].APIVersion, f.Objects[0].Kind)
	}
	for i := range f.Details {
		f.Details[i].describeShape(shape)
	}
	shape.WriteString(")")
}

// absorb adds a finding of the same shape.
func (f *Finding) absorb(like Finding) {
	f.Objects = append(f.Objects, like.Objects...)
	if like.ReleaseAt.After(f.ReleaseAt) {
		f.ReleaseAt = like.ReleaseAt
	}
	if like.Since.Before(f.Since) {
		f.Since = like.Since
	}
	for i := range f.Details {
		f.Details[i].absorb(like.Details[i])
	}
}
