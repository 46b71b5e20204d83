package plugin

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"sexton.dev/sexton/internal/plugin/render"
	"sexton.dev/sexton/internal/plugin/report"
)

// A choice is a flag that takes one of a few words.
type choice struct {
	value   string
	allowed []string
}

func (c *choice) String() string { return c.value }

func (c *choice) Type() string { return "string" }

func (c *choice) Set(text string) error {
	if !slices.Contains(c.allowed, text) {
		return errors.New("it must be one of " + strings.Join(c.allowed, ", "))
	}
	c.value = text
	return nil
}

func (c *choice) addTo(command *cobra.Command, name, shorthand, usage string) {
	command.Flags().VarP(c, name, shorthand, usage)
	mustComplete(command, name, cobra.FixedCompletions(c.allowed, cobra.ShellCompDirectiveNoFileComp))
}

func (a *app) addOutputFlag(command *cobra.Command) {
	a.output.allowed = []string{string(render.JSON), string(render.YAML), string(render.Wide)}
	a.output.addTo(command, "output", "o", "json, yaml, or wide to name every object")
}

func (a *app) format() render.Format { return render.Format(a.output.value) }

func (a *app) print(r *report.Report) error { return a.write(a.Out, r, a.format()) }

func (a *app) write(w io.Writer, r *report.Report, format render.Format) error {
	const usual, widest = 80, 120
	options := render.Options{Format: format, Width: usual, Now: a.clock.Now()}
	if fd, ok := terminal(w); ok {
		options.Colour = os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
		if width, _, err := term.GetSize(fd); err == nil && width > 0 {
			options.Width = min(width, widest)
		}
	}
	r.EditCommands(a.aim)
	return render.Write(w, r, options)
}

// aim makes a suggested command go to the cluster that this one went to, as the same user.
func (a *app) aim(line string) string {
	var flags []string
	add := func(name string, values ...string) {
		for _, value := range values {
			if value != "" {
				flags = append(flags, "--"+name+"="+value)
			}
		}
	}
	add("kubeconfig", *a.kube.KubeConfig)
	add("context", *a.kube.Context)
	add("cluster", *a.kube.ClusterName)
	add("server", *a.kube.APIServer)
	add("user", *a.kube.AuthInfoName)
	add("as", *a.kube.Impersonate)
	add("as-group", *a.kube.ImpersonateGroup...)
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
