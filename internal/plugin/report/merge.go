package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// This file keeps an answer about many objects short.

// mostQuotes is how many different conditions and warnings a merged finding keeps.
const mostQuotes = 8

// Merge makes one finding of all that say the same about objects of one kind,
// at every level. It keeps their order, and shares no memory with its argument.
func Merge(findings []Finding) []Finding {
	merged := make([]Finding, 0, len(findings))
	for _, f := range findings {
		f.Details = Merge(f.Details)
		merged = append(merged, f)
	}
	return mergeAlike(merged, kindOf)
}

// MergeKinds is Merge for findings whose objects may be of several kinds.
func MergeKinds(findings []Finding) []Finding {
	merged := slices.Clone(findings)
	for i := range merged {
		merged[i].Details = MergeKinds(merged[i].Details)
	}
	return mergeAlike(merged, func(Finding) string { return "" })
}

func kindOf(f Finding) string {
	if len(f.Objects) == 0 {
		return ""
	}
	return f.Objects[0].APIVersion + " " + f.Objects[0].Kind
}

// mergeAlike merges the findings that have the same shape and the same key.
func mergeAlike(findings []Finding, key func(Finding) string) []Finding {
	merged := []Finding{}
	indexOf := map[string]int{}
	for _, f := range findings {
		var shape strings.Builder
		describeShape(&shape, f, key)
		if i, seen := indexOf[shape.String()]; seen {
			absorb(&merged[i], f)
			continue
		}
		indexOf[shape.String()] = len(merged)
		merged = append(merged, f.clone())
	}
	return merged
}

func (f Finding) clone() Finding {
	f.Objects = slices.Clone(f.Objects)
	f.Details = slices.Clone(f.Details)
	for i, detail := range f.Details {
		f.Details[i] = detail.clone()
	}
	return f
}

// isQuote reports whether a finding repeats what a controller says of one object. That often has the object's name in
// it, and must not keep like objects apart.
func isQuote(f Finding) bool { return f.Reason == Condition || f.Reason == Warning }

// split sets the quotes among a finding's details apart. Each then names the objects that it is about.
func (f Finding) split() (details, quotes []Finding) {
	for _, detail := range f.Details {
		if !isQuote(detail) {
			details = append(details, detail)
			continue
		}
		if len(detail.Objects) == 0 {
			detail.Objects = slices.Clone(f.Objects)
		}
		quotes = append(quotes, detail)
	}
	return details, quotes
}

func describeShape(shape *strings.Builder, f Finding, key func(Finding) string) {
	fmt.Fprintf(shape, "(%q%q%q%q%q%q%t%d",
		key(f), f.Reason, f.Message, f.Finalizer, f.OperatorState, f.Cause, f.ReleaseAt.IsZero(), f.Order)
	for _, detail := range f.Details {
		if !isQuote(detail) {
			describeShape(shape, detail, key)
		}
	}
	shape.WriteString(")")
}

// absorb adds to f a finding of the same shape.
func absorb(f *Finding, like Finding) {
	details, quotes := f.split()
	likeDetails, likeQuotes := like.split()
	for i := range details {
		absorb(&details[i], likeDetails[i])
	}
	quotes = mergeAlike(append(quotes, likeQuotes...), kindOf)
	f.Details = slices.Concat(details, quotes[:min(len(quotes), mostQuotes)])

	f.Objects = append(f.Objects, like.Objects...)
	deadlines := []time.Time{
		f.ReleaseAt, cmp.Or(f.FirstReleaseAt, f.ReleaseAt), like.ReleaseAt, cmp.Or(like.FirstReleaseAt, like.ReleaseAt),
	}
	f.ReleaseAt = slices.MaxFunc(deadlines, time.Time.Compare)
	if first := slices.MinFunc(deadlines, time.Time.Compare); first.Before(f.ReleaseAt) {
		f.FirstReleaseAt = first
	}
	if like.Since.Before(f.Since) {
		f.Since = like.Since
	}
}

// GroupByCause puts the findings that share a Cause under one heading, which says how the operator is doing in the
// place of each of them. Under it, like objects are one finding even if their kinds differ. So it is only for text.
func GroupByCause(findings []Finding) []Finding {
	byCause := map[string][]Finding{}
	for _, f := range findings {
		byCause[f.Cause] = append(byCause[f.Cause], f)
	}
	var grouped []Finding
	done := map[string]bool{}
	for _, f := range findings {
		switch {
		case f.Cause == "" || len(byCause[f.Cause]) == 1:
			grouped = append(grouped, f)
		case !done[f.Cause]:
			done[f.Cause] = true
			grouped = append(grouped, groupOf(f.Cause, byCause[f.Cause]))
		}
	}
	return grouped
}

func groupOf(cause string, members []Finding) Finding {
	var aboutOperator []Finding
	var withoutOperator func([]Finding) []Finding
	withoutOperator = func(findings []Finding) (rest []Finding) {
		for _, f := range findings {
			if f.Reason == Operator {
				aboutOperator = append(aboutOperator, f.Details...)
				continue
			}
			f.Cause = ""
			f.Details = withoutOperator(f.Details)
			rest = append(rest, f)
		}
		return rest
	}
	members = MergeKinds(withoutOperator(members))
	return Finding{Reason: Operator, Message: cause, Details: append(Merge(aboutOperator), members...)}
}
