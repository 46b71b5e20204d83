// Package plugin assembles kubectl sexton. Each command is a package below this one, and package cli is what they
// share. In all of them, only the files named command*.go, read_*.go and write_*.go do I/O.
package plugin

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/leaks"
	"sexton.dev/sexton/internal/plugin/preview"
	"sexton.dev/sexton/internal/plugin/release"
	"sexton.dev/sexton/internal/plugin/render"
	"sexton.dev/sexton/internal/plugin/restore"
	"sexton.dev/sexton/internal/plugin/scan"
	"sexton.dev/sexton/internal/plugin/status"
	"sexton.dev/sexton/internal/plugin/suggest"
	"sexton.dev/sexton/internal/plugin/uninstall"
	"sexton.dev/sexton/internal/plugin/why"
	"sexton.dev/sexton/internal/version"
)

// commands make the subcommands.
var commands = []func(*cli.App) *cobra.Command{
	why.NewCommand,
	scan.NewCommand,
	preview.NewCommand,
	suggest.NewCommand,
	status.NewCommand,
	leaks.NewCommand,
	leaks.NewResolveCommand,
	release.NewCommand,
	restore.NewCommand,
	uninstall.NewCommand,
}

// completer is the name under which kubectl runs a plugin for its completions.
const completer = "kubectl_complete-sexton"

// Run runs a command line, whose first word is the program's name, and returns the exit status.
func Run(ctx context.Context, args []string, streams genericiooptions.IOStreams, clock clock.Clock) int {
	root := newRoot(cli.NewApp(streams, clock))
	root.SetArgs(args[1:])
	if filepath.Base(args[0]) == completer {
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, args[1:]...))
	}

	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	if exit, ok := errors.AsType[cli.ExitStatus](err); ok {
		return int(exit)
	}
	if errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}
	fmt.Fprintln(streams.ErrOut, "error:", render.Line(err.Error()))
	return 1
}

func newRoot(app *cli.App) *cobra.Command {
	root := &cobra.Command{
		Use:   "kubectl-sexton",
		Short: "Explain, preview and finish deletions",
		Long: `Explain, preview and finish deletions. A kubeconfig is all it needs: Sexton
does not have to be installed.`,
		Annotations:        map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl sexton"},
		Version:            version.String(),
		SilenceUsage:       true,
		SilenceErrors:      true,
		DisableSuggestions: true,
	}
	root.SetIn(app.In)
	root.SetOut(app.Out)
	root.SetErr(app.ErrOut)
	// The help fits 80 columns.
	root.SetUsageTemplate(strings.ReplaceAll(root.UsageTemplate(), ".FlagUsages ", ".FlagUsagesWrapped 80 "))
	app.AddGlobalFlags(root)
	for _, newCommand := range commands {
		root.AddCommand(newCommand(app))
	}
	return root
}
