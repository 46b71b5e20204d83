package report

import (
	"fmt"
	"slices"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

// Factf makes a finding that is about no object.
func Factf(reason Reason, format string, args ...any) Finding {
	return Finding{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// About makes a finding about an object.
func About(m *object.Meta, reason Reason, message string, details ...Finding) Finding {
	return AboutReference(m.Identity(), reason, message, details...)
}

// AboutReference makes a finding about an object that a record names.
func AboutReference(ref v1alpha1.ObjectReference, reason Reason, message string, details ...Finding) Finding {
	return Finding{Reason: reason, Message: message, Objects: []v1alpha1.ObjectReference{ref}, Details: details}
}

// Explained makes a finding about an object, in the controller's own words.
func Explained(m *object.Meta, why object.Explanation) Finding {
	return About(m, Reason(why.Reason), why.Message).WithCommand(why.Fix)
}

// WithCommand returns the finding with the command that acts on it.
func (f Finding) WithCommand(command string) Finding {
	f.Command = command
	return f
}

// Section is a heading over some findings, or nothing if there are none.
func Section(reason Reason, heading string, findings []Finding) []Finding {
	if len(findings) == 0 {
		return nil
	}
	return []Finding{{Reason: reason, Message: heading, Details: findings}}
}

// Under is a terminating object over some findings, or nothing if there are none.
func Under(m *object.Meta, findings []Finding) []Finding {
	if len(findings) == 0 {
		return nil
	}
	return []Finding{About(m, Terminating, "", findings...)}
}

// Count is a number with its noun, which must have a regular plural.
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// AddNote adds a note, unless the report already has it.
func (r *Report) AddNote(text string) {
	if !slices.Contains(r.Notes, text) {
		r.Notes = append(r.Notes, text)
	}
}

// Add keeps one step for each purpose and for each command, so that a thousand like blockers have one step.
func (steps *Steps) Add(purpose, command string) {
	repeats := func(step Step) bool { return step.Purpose == purpose || step.Command == command }
	if !slices.ContainsFunc(*steps, repeats) {
		*steps = append(*steps, Step{Purpose: purpose, Command: command})
	}
}

// EditCommands replaces every command in the report.
func (r *Report) EditCommands(edit func(string) string) {
	editCommands(r.Findings, edit)
	for _, row := range r.Operators {
		editCommands(row.Findings, edit)
	}
	for i := range r.Next {
		r.Next[i].Command = edit(r.Next[i].Command)
	}
}

func editCommands(findings []Finding, edit func(string) string) {
	for i := range findings {
		if f := &findings[i]; f.Command != "" {
			f.Command = edit(f.Command)
		}
		editCommands(findings[i].Details, edit)
	}
}
