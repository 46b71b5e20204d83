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
	"sexton.dev/sexton/internal/plugin/enable"
	"sexton.dev/sexton/internal/plugin/leaks"
	"sexton.dev/sexton/internal/plugin/pause"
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
	enable.NewCommand,
	enable.NewDisableCommand,
	pause.NewCommand,
	pause.NewResumeCommand,
	status.NewCommand,
	leaks.NewCommand,
	leaks.NewResolveCommand,
	release.NewCommand,
	restore.NewCommand,
	uninstall.NewCommand,
	newOptionsCommand,
	newVersionCommand,
}

// completer is the name under which kubectl runs a plugin for its completions.
const completer = "kubectl_complete-sexton"

// Run runs a command line, whose first word is the program's name, and returns the exit status.
func Run(ctx context.Context, args []string, streams genericiooptions.IOStreams, clock clock.Clock) int {
	root := newRoot(cli.NewApp(streams, clock))
	root.SetArgs(args[1:])
	if strings.TrimSuffix(filepath.Base(args[0]), ".exe") == completer {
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
	// An error takes one line, and cobra's suggestions for a mistyped command would take several.
	message := strings.Replace(err.Error(), "\n\nDid you mean this?\n\t", ". Did you mean: ", 1)
	fmt.Fprintln(streams.ErrOut, "error:", render.Line(strings.TrimSpace(message)))
	return 1
}

// shortUsage makes cobra's help fit 80 columns, and leaves the global flags to the command options, as kubectl does.
var shortUsage = strings.NewReplacer(
	".LocalFlags.FlagUsages ", ".LocalNonPersistentFlags.FlagUsagesWrapped 80 ",
	"Global Flags:\n{{.InheritedFlags.FlagUsages | trimTrailingWhitespaces}}",
	`Use "kubectl sexton options" for the global flags, such as -n and --context.`,
)

func newOptionsCommand(*cli.App) *cobra.Command {
	return &cobra.Command{
		Use:               "options",
		Short:             "List the flags that every command takes",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		Run: func(command *cobra.Command, _ []string) {
			command.Print(command.InheritedFlags().FlagUsagesWrapped(80))
		},
	}
}

func newVersionCommand(*cli.App) *cobra.Command {
	return &cobra.Command{
		Use:               "version",
		Short:             "Show the plugin's version",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		Run: func(command *cobra.Command, _ []string) {
			command.Println("kubectl sexton version", version.String())
		},
	}
}

func newRoot(app *cli.App) *cobra.Command {
	root := &cobra.Command{
		Use:   "kubectl-sexton",
		Short: "Explain, preview and finish deletions",
		Long: `Explain, preview and finish deletions. A kubeconfig is all it needs: Sexton
does not have to be installed.`,
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl sexton"},
		Version:       version.String(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetIn(app.In)
	root.SetOut(app.Out)
	root.SetErr(app.ErrOut)
	root.SetUsageTemplate(shortUsage.Replace(root.UsageTemplate()))
	app.AddGlobalFlags(root)
	for _, newCommand := range commands {
		root.AddCommand(newCommand(app))
	}
	return root
}
