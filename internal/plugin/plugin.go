// Package plugin is the command line of kubectl sexton. Each command gathers
// facts, has them explained, and renders the report.
package plugin

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/gather"
	"sexton.dev/sexton/internal/plugin/render"
	"sexton.dev/sexton/internal/version"
)

// completer is the name under which kubectl runs a plugin for its completions.
const completer = "kubectl_complete-sexton"

// An exitStatus ends the program without a message, because the report has said it all.
type exitStatus int //nolint:errname // It is an outcome more than an error.

func (e exitStatus) Error() string { return fmt.Sprint("exit status ", int(e)) }

// Run runs a command line, whose first word is the program's name, and returns the exit status.
func Run(ctx context.Context, args []string, streams genericiooptions.IOStreams, clock clock.Clock) int {
	root := newRoot(&app{IOStreams: streams, clock: clock, kube: genericclioptions.NewConfigFlags(false)})
	root.SetArgs(args[1:])
	if filepath.Base(args[0]) == completer {
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, args[1:]...))
	}
	err := root.ExecuteContext(ctx)
	if status, ok := errors.AsType[exitStatus](err); ok || err == nil {
		return int(status)
	}
	if errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}
	fmt.Fprintln(streams.ErrOut, "error:", render.Line(err.Error()))
	return 1
}

// app is what the commands share.
type app struct {
	genericiooptions.IOStreams
	clock                         clock.Clock
	kube                          *genericclioptions.ConfigFlags
	output                        choice
	sextonNamespace, sextonConfig string
}

func newRoot(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "kubectl-sexton",
		Short: "Explain, preview and finish deletions",
		Long: `Explain, preview and finish deletions. A kubeconfig is all it needs: Sexton
does not have to be installed.`,
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl sexton"},
		Version:     version.String(),

		SilenceUsage: true, SilenceErrors: true, DisableSuggestions: true,
	}
	root.SetIn(a.In)
	root.SetOut(a.Out)
	root.SetErr(a.ErrOut)
	flags := root.PersistentFlags()
	a.kube.CacheDir = nil // Discovery is always read afresh.
	a.kube.AddFlags(flags)
	flags.StringVar(&a.sextonNamespace, "sexton-namespace", "", "Namespace of Sexton's controller (default: where it is found)")
	flags.StringVar(&a.sextonConfig, "sexton-config", "", "The controller's --config file (default: read from its ConfigMap)")
	root.AddCommand(a.newWhy(), a.newScan(), a.newPreview(), a.newSuggest(), a.newRelease(), a.newUninstall())
	root.AddCommand(a.newStatus(), a.newLeaks(), a.newResolve(), a.newRestore())
	a.completeFlags(root)
	wrapUsage(root)
	return root
}

// wrapUsage makes the help fit 80 columns.
func wrapUsage(root *cobra.Command) {
	root.SetUsageTemplate(strings.ReplaceAll(root.UsageTemplate(), ".FlagUsages ", ".FlagUsagesWrapped 80 "))
}

func (a *app) connect() (*kube.Clients, error) {
	config, err := a.kube.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	// A command reads hundreds of resources, a few at a time. The API server has its own limits.
	config.QPS = -1
	config.UserAgent = "kubectl-sexton/" + version.String()
	config.WarningHandler = rest.NoWarnings{} // Listing every resource draws one for each that is deprecated.
	return kube.New(config)
}

func (a *app) namespace() (string, error) {
	namespace, _, err := a.kube.ToRawKubeConfigLoader().Namespace()
	if err == nil && !object.ValidNamespace(namespace) {
		err = fmt.Errorf("%q is not the name of a namespace", namespace)
	}
	return namespace, err
}

func (a *app) open(ctx context.Context) (*gather.Session, error) {
	options := gather.Options{SextonNamespace: a.sextonNamespace}
	if a.sextonConfig != "" {
		data, err := os.ReadFile(a.sextonConfig)
		if err != nil {
			return nil, fmt.Errorf("--sexton-config: %w", err)
		}
		config, err := config.ParseFile(data)
		if err != nil {
			return nil, fmt.Errorf("--sexton-config %s: %w", a.sextonConfig, err)
		}
		options.Config = &config
	}
	clients, err := a.connect()
	if err != nil {
		return nil, err
	}
	if options.Namespace, err = a.namespace(); err != nil {
		return nil, err
	}
	session, err := gather.Open(ctx, clients, a.clock, options)
	return session, unreachable(err)
}

// unreachable shortens the error of a request that got no answer.
func unreachable(err error) error {
	if failure, ok := errors.AsType[*url.Error](err); ok {
		if at, parseErr := url.Parse(failure.URL); parseErr == nil {
			return fmt.Errorf("cannot reach the cluster at %s: %w", at.Host, failure.Err)
		}
	}
	return err
}

// parseTarget reads TYPE/NAME or TYPE NAME.
func parseTarget(args []string) (gather.Target, error) {
	parts := strings.Split(strings.Join(args, "/"), "/")
	if len(parts) != 2 || parts[0] == "" || parts[1] == "" {
		return gather.Target{}, errors.New("name one object, as TYPE/NAME or TYPE NAME")
	}
	return gather.Target{Type: parts[0], Name: parts[1]}, nil
}

// onTarget makes a command of a function that works on one object.
func (a *app) onTarget(command *cobra.Command, run func(context.Context, *gather.Session, gather.Target) error) *cobra.Command {
	command.ValidArgsFunction = a.completeTarget
	command.RunE = func(command *cobra.Command, args []string) error {
		target, err := parseTarget(args)
		if err != nil {
			return err
		}
		session, err := a.open(command.Context())
		if err != nil {
			return err
		}
		return run(command.Context(), session, target)
	}
	a.addOutputFlag(command)
	return command
}
