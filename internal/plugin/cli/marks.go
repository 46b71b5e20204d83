package cli

import (
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/report"
)

// A Mark is one of Sexton's labels or annotations, as a command is about to write it.
type Mark struct {
	On    *object.Meta
	Label bool
	// An empty Value takes the key off.
	Key, Value string
	// Because may say how the command came to the value.
	Because string
}

// Finding puts the write into words.
func (m Mark) Finding() report.Finding {
	field := "annotation"
	if m.Label {
		field = "label"
	}
	f := report.About(m.On, report.Marked, "sets the "+field+" "+m.Key+"="+m.Value)
	if m.Value == "" {
		f = report.About(m.On, report.Unmarked, "takes off the "+field+" "+m.Key)
	}
	if m.Because != "" {
		f.Message += ", because " + m.Because
	}
	f.Field = m.Key
	f.Value = m.Value
	return f
}

// MarkFindings puts each of some writes into words.
func MarkFindings(marks []Mark) (findings []report.Finding) {
	for _, mark := range marks {
		findings = append(findings, mark.Finding())
	}
	return findings
}
