package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/utils/clock"
	"sigs.k8s.io/yaml"

	"sexton.dev/sexton/internal/plugin/render"
	"sexton.dev/sexton/internal/plugin/report"
)

// Propose shows a plan and asks. It reports whether to carry the plan out.
func (a *App) Propose(ctx context.Context, plan *report.Report, consent Consent) (bool, error) {
	if consent.DryRun {
		return false, a.Print(plan)
	}
	if err := a.PrintPlan(plan); err != nil {
		return false, err
	}
	if err := a.Confirm(ctx, consent.Yes); err != nil {
		return false, err
	}
	a.PrintSeparator()
	return true, nil
}

// formats lists the values of --output that every report supports.
func formats() []string {
	return []string{string(render.JSON), string(render.YAML), string(render.Wide)}
}

// AddOutputFlag adds the --output that Print obeys.
func (a *App) AddOutputFlag(command *cobra.Command) {
	a.output.AddTo(command, "output", "o", "json, yaml, or wide to name every object")
}

// valuesFormat is the --output that asks for the chart's values.
const valuesFormat = "values"

// AddOutputFlagWithValues is AddOutputFlag for a command that can also answer with PrintValues.
func (a *App) AddOutputFlagWithValues(command *cobra.Command) {
	a.outputOrValues.AddTo(command, "output", "o", "json, yaml, wide to name every object, or values for the chart")
}

// WantsValues reports whether --output asks for the chart's values.
func (a *App) WantsValues() bool { return a.outputOrValues.Value == valuesFormat }

// ChartValues are the values of the chart that hold settings.
type ChartValues struct {
	Kinds map[string]map[string]string `json:"kinds"`
}

// PrintValues keeps the warnings out of stdout, which may be going into a file.
func (a *App) PrintValues(values ChartValues, comment, warnings []string) error {
	text, err := yaml.Marshal(values)
	if err != nil {
		return err
	}
	for _, line := range comment {
		text = fmt.Appendf(text, "# %s\n", render.Line(line))
	}
	for _, warning := range slices.Compact(warnings) {
		fmt.Fprintf(a.ErrOut, "Warning: %q\n", warning)
	}
	_, err = a.Out.Write(text)
	return err
}

func (a *App) format() render.Format {
	return render.Format(cmp.Or(a.output.Value, a.outputOrValues.Value))
}

// Print writes a command's answer to stdout.
func (a *App) Print(r *report.Report) error { return a.write(a.Out, r, a.format()) }

// PrintPlan shows what a command is about to do. A program reads one document from stdout, which is the result,
// so for a program the plan goes to stderr.
func (a *App) PrintPlan(plan *report.Report) error {
	if a.format().ForPeople() {
		return a.Print(plan)
	}
	return a.write(a.ErrOut, plan, render.Text)
}

// PrintSeparator sets a result off from its plan.
func (a *App) PrintSeparator() {
	if a.format().ForPeople() {
		fmt.Fprintln(a.Out)
	}
}

// printBetweenReports sets the answer about one object off from that about the last.
func (a *App) printBetweenReports() {
	if a.format() == render.YAML {
		fmt.Fprintln(a.Out, "---")
	}
	a.PrintSeparator()
}

func (a *App) write(w io.Writer, r *report.Report, format render.Format) error {
	const usualWidth, maxWidth = 80, 120
	options := render.Options{Format: format, Width: usualWidth, Now: a.Clock.Now()}
	if fd, ok := terminal(w); ok {
		options.Colour = os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
		if width, _, err := term.GetSize(fd); err == nil && width > 0 {
			options.Width = min(width, maxWidth)
		}
	}
	r.EditCommands(a.WithGlobalFlags)
	return render.Write(w, r, options)
}

// WithGlobalFlags makes a suggested command go to the cluster that this one went to, as the same user.
func (a *App) WithGlobalFlags(line string) string {
	var flags []string
	add := func(name string, values ...string) {
		for _, value := range values {
			if value != "" {
				flags = append(flags, "--"+name+"="+value)
			}
		}
	}
	add("kubeconfig", *a.kubeFlags.KubeConfig)
	add("context", *a.kubeFlags.Context)
	add("cluster", *a.kubeFlags.ClusterName)
	add("server", *a.kubeFlags.APIServer)
	add("user", *a.kubeFlags.AuthInfoName)
	add("as", *a.kubeFlags.Impersonate)
	add("as-group", *a.kubeFlags.ImpersonateGroup...)
	if strings.HasPrefix(line, "kubectl sexton ") {
		add("sexton-namespace", a.sextonNamespace)
		add("sexton-config", a.sextonConfig)
	}
	if len(flags) == 0 {
		return line
	}
	const and = " && kubectl "
	suffix := " " + shellescape.QuoteCommand(flags)
	// Only commands without quoted text are ever chained.
	if !strings.Contains(line, "'") {
		line = strings.ReplaceAll(line, and, suffix+and)
	}
	return line + suffix
}

// terminal returns the descriptor of a reader or a writer that is a terminal.
func terminal(stream any) (int, bool) {
	file, ok := stream.(*os.File)
	if !ok {
		return 0, false
	}
	return int(file.Fd()), term.IsTerminal(int(file.Fd()))
}

// Confirm asks at the terminal whether to go ahead, unless --yes has answered that.
func (a *App) Confirm(ctx context.Context, yes bool) error {
	if yes {
		return nil
	}
	if _, ok := terminal(a.In); !ok {
		return errors.New("there is no terminal to ask on, so nothing was changed; pass --yes to go ahead")
	}
	fmt.Fprint(a.ErrOut, "\nGo ahead? [y/N] ")
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.In).ReadString('\n') // The end of the input is a no.
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
		fmt.Fprintln(a.ErrOut)
		return ctx.Err()
	case answer := <-answers:
		if answer != "y" && answer != "yes" {
			return errors.New("not confirmed, so nothing was changed")
		}
		return nil
	}
}

// Progress is a line on stderr that appears only once the work has taken a while.
// A terminal gets the line rewritten in place, and a log gets a new one now and then.
type Progress struct {
	w       io.Writer
	clock   clock.PassiveClock
	inPlace bool
	next    time.Time
	shown   bool
}

// NewProgress makes a Progress for work that begins now.
func (a *App) NewProgress() *Progress {
	_, isTerminal := terminal(a.ErrOut)
	p := &Progress{w: a.ErrOut, clock: a.Clock, inPlace: isTerminal && os.Getenv("TERM") != "dumb"}
	p.next = p.clock.Now().Add(max(p.interval(), time.Second))
	return p
}

func (p *Progress) interval() time.Duration {
	if p.inPlace {
		return 200 * time.Millisecond
	}
	return 5 * time.Second
}

// Showf shows a new line, unless the last one is too recent.
func (p *Progress) Showf(format string, args ...any) {
	if p.clock.Now().Before(p.next) {
		return
	}
	p.Clear()
	fmt.Fprintf(p.w, format, args...)
	p.next = p.clock.Now().Add(p.interval())
	p.shown = p.inPlace
	if !p.inPlace {
		fmt.Fprintln(p.w)
	}
}

// Clear takes the line off a terminal.
func (p *Progress) Clear() {
	if p.shown {
		fmt.Fprint(p.w, "\r\x1b[K")
	}
	p.shown = false
}
