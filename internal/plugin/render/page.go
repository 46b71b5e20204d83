package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/duration"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/report"
)

// A style is the parameter of an ANSI "select graphic rendition" sequence.
type style string

const (
	plain  style = ""
	bold   style = "1"
	red    style = "31"
	green  style = "32"
	yellow style = "33"
	cyan   style = "36"
)

var styles = map[report.Reason]style{
	report.WillRelease: green,
	report.WillBypass:  green,

	report.Protected:    yellow,
	report.Held:         yellow,
	report.NotAllowed:   yellow,
	report.NotEnforced:  yellow,
	report.NotInstalled: yellow,
	report.NotRunning:   yellow,
	report.Paused:       yellow,

	report.APIServiceUnavailable: red,
	report.Failure:               red,
	report.BadSettings:           red,
	report.WillHang:              red,
	report.RestoreUnfinished:     red,
	report.Overwritten:           red,
	report.ManifestMissing:       red,
	report.WebhookNotReached:     red,

	report.Reason(v1alpha1.BlockedDeadWebhook):      red,
	report.Reason(v1alpha1.BlockedWebhookDenied):    red,
	report.Reason(v1alpha1.BlockedConversionFailed): red,
	report.Reason(v1alpha1.BlockedValidationFailed): red,
	report.Reason(v1alpha1.BlockedForbidden):        red,
	report.Reason(v1alpha1.BlockedNamespaceGone):    red,
	report.Reason(v1alpha1.BlockedConfined):         red,
	report.Reason(v1alpha1.BlockedWriteUndone):      red,
}

// namesShown is how many objects a finding names, unless the format is Wide.
const namesShown = 3

// A page is a report as text.
type page struct {
	Options
	strings.Builder
}

func (p *page) report(r *report.Report) {
	p.paragraph("", "", r.Summary, bold)
	if len(r.Operators) > 0 {
		p.table(r.Operators)
		p.operators(r.Operators)
		p.WriteString("\n")
		p.paragraph("", "", "In the whole cluster:", bold)
	}
	p.tree("", r.Findings)
	for _, note := range r.Notes {
		p.WriteString("\n")
		p.paragraph("", "", note, plain)
	}
	if len(r.Unread) > 0 {
		p.WriteString("\n")
		p.paragraph("", "", "This answer is partial. Could not read:", yellow)
		for _, gap := range r.Unread {
			p.paragraph("  - ", "    ", gap, plain)
		}
	}
	for _, step := range r.Next {
		p.WriteString("\n")
		p.paragraph("", "", step.Purpose+":", plain)
		p.line("  ", Line(step.Command), cyan)
	}
}

func (p *page) tree(indent string, findings []report.Finding) {
	findings = slices.DeleteFunc(report.GroupByCause(findings), func(f report.Finding) bool {
		return f.WideOnly && p.Format != Wide
	})
	for i, f := range findings {
		branch, trunk := "├─ ", "│  "
		if i == len(findings)-1 {
			branch, trunk = "└─ ", "   "
		}
		p.paragraph(indent+branch, indent+trunk, p.sentence(f), styles[f.Reason])
		if f.Command != "" {
			p.line(indent+trunk+"  ", Line(f.Command), cyan)
		}
		p.tree(indent+trunk, f.Details)
	}
}

func (p *page) sentence(f report.Finding) string {
	text := f.Message
	if left := f.ReleaseAt.Sub(p.Now); left >= time.Second {
		first := max(0, cmp.Or(f.FirstReleaseAt, f.ReleaseAt).Sub(p.Now))
		span := []string{duration.HumanDuration(first), duration.HumanDuration(left)}
		text += ": in " + strings.Join(slices.Compact(span), " to ")
	} else if !f.ReleaseAt.IsZero() {
		text += ": any moment now"
	}
	if !f.Since.IsZero() {
		text += " (" + duration.HumanDuration(max(0, p.Now.Sub(f.Since))) + " old)"
	}
	if len(f.Objects) == 0 {
		return text
	}
	objects := p.objects(f.Objects)
	if f.Order > 0 {
		objects = fmt.Sprintf("%d. %s", f.Order, objects)
	}
	if text == "" {
		return objects
	}
	return objects + ": " + text
}

// objects names those of each kind together.
func (p *page) objects(all []v1alpha1.ObjectReference) string {
	var kinds []metav1.TypeMeta
	byKind := map[metav1.TypeMeta][]v1alpha1.ObjectReference{}
	for _, o := range all {
		kind := metav1.TypeMeta{APIVersion: o.APIVersion, Kind: o.Kind}
		if byKind[kind] == nil {
			kinds = append(kinds, kind)
		}
		byKind[kind] = append(byKind[kind], o)
	}
	var names []string
	for _, kind := range kinds {
		names = append(names, p.objectsOfOneKind(byKind[kind]))
	}
	return strings.Join(names, ", ")
}

func (p *page) objectsOfOneKind(all []v1alpha1.ObjectReference) string {
	first := all[0]
	kind := first.Kind
	// A custom kind may share its name with a built-in one.
	group := schema.FromAPIVersionAndKind(first.APIVersion, kind).Group
	if strings.Contains(group, ".") && !strings.HasSuffix(group, ".k8s.io") {
		kind += "." + group
	}
	if len(all) == 1 {
		return kind + " " + object.Key{Namespace: first.Namespace, Name: first.Name}.Path()
	}
	elsewhere := func(o v1alpha1.ObjectReference) bool { return o.Namespace != first.Namespace }
	together := !slices.ContainsFunc(all, elsewhere)
	var names []string
	for i, o := range all {
		if i == namesShown && p.Format != Wide {
			names = append(names, "...")
			break
		}
		if together {
			o.Namespace = ""
		}
		names = append(names, object.Key{Namespace: o.Namespace, Name: o.Name}.Path())
	}
	if together && first.Namespace != "" {
		kind += " in " + first.Namespace
	}
	return fmt.Sprintf("%d × %s (%s)", len(all), kind, strings.Join(names, ", "))
}

// paragraph wraps text between words. A word is never split, so that names can be copied.
func (p *page) paragraph(first, rest, text string, s style) {
	prefix := first
	line := ""
	for word := range strings.FieldsSeq(Line(text)) {
		if line != "" && utf8.RuneCountInString(prefix+line+" "+word) > p.Width {
			p.line(prefix, line, s)
			prefix = rest
			line = ""
		}
		line = strings.TrimPrefix(line+" "+word, " ")
	}
	p.line(prefix, line, s)
}

func (p *page) line(prefix, text string, s style) {
	if p.Colour && s != plain {
		text = "\x1b[" + string(s) + "m" + text + "\x1b[0m"
	}
	p.WriteString(prefix + text + "\n")
}
