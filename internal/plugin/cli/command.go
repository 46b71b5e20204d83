// Package cli is what the commands of kubectl sexton share: the global flags and the terminal, a session that reads
// the cluster with the controller's own code, and the findings that several commands word alike.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/version"
)

// An ExitStatus ends the program without a message, because the report has said it all.
type ExitStatus int //nolint:errname // It is an outcome more than an error.

// The exit statuses. Any other error is 1 too. The last two are for --exit-code.
const (
	ErrUnfinished     ExitStatus = 1
	ErrFoundSomething ExitStatus = 2
	ErrCouldNotSeeAll ExitStatus = 3
)

func (e ExitStatus) Error() string { return fmt.Sprint("exit status ", int(e)) }

// App is one run of the program: its streams, its clock and its global flags.
type App struct {
	genericiooptions.IOStreams
	Clock clock.Clock

	kubeFlags       *genericclioptions.ConfigFlags
	output          Choice
	outputOrValues  Choice
	sextonNamespace string
	sextonConfig    string
}

// NewApp makes an App.
func NewApp(streams genericiooptions.IOStreams, clock clock.Clock) *App {
	kubeFlags := genericclioptions.NewConfigFlags(false)
	kubeFlags.CacheDir = nil // Discovery is always read afresh.
	return &App{
		IOStreams:      streams,
		Clock:          clock,
		kubeFlags:      kubeFlags,
		output:         Choice{Allowed: formats()},
		outputOrValues: Choice{Allowed: append(formats(), valuesFormat)},
	}
}

// AddGlobalFlags adds the flags that every command takes.
func (a *App) AddGlobalFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	a.kubeFlags.AddFlags(flags)
	flags.StringVar(&a.sextonNamespace, "sexton-namespace", "",
		"Namespace of Sexton's controller (default: where it is found)")
	flags.StringVar(&a.sextonConfig, "sexton-config", "",
		"Sexton's --config file (default: read from its ConfigMap)")
	mustComplete(root, "namespace", a.CompleteNames(kube.Namespaces))
	mustComplete(root, "sexton-namespace", a.CompleteNames(kube.Namespaces))
	mustComplete(root, "context", a.completeContext)
}

// NamespaceFlag is --sexton-namespace, or else --namespace. It is empty if neither was given.
func (a *App) NamespaceFlag() string { return cmp.Or(a.sextonNamespace, *a.kubeFlags.Namespace) }

// GivenNamespace is --namespace, as opposed to the kubeconfig's namespace.
func (a *App) GivenNamespace() (name string, given bool) {
	return *a.kubeFlags.Namespace, *a.kubeFlags.Namespace != ""
}

// Connect makes the clients that the flags describe.
func (a *App) Connect() (*kube.Clients, error) {
	restConfig, err := a.restConfig()
	if err != nil {
		return nil, err
	}
	return kube.New(restConfig)
}

func (a *App) restConfig() (*rest.Config, error) {
	restConfig, err := a.kubeFlags.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	// A command reads hundreds of resources, a few at a time. The API server has its own limits.
	restConfig.QPS = -1
	restConfig.UserAgent = "kubectl-sexton/" + version.String()
	// Listing every resource draws a warning for each one that is deprecated.
	restConfig.WarningHandler = rest.NoWarnings{}
	return restConfig, nil
}

// Open connects to the cluster, and reads the settings.
func (a *App) Open(ctx context.Context) (*Session, error) {
	file, err := a.readConfigFlag()
	if err != nil {
		return nil, err
	}
	restConfig, err := a.restConfig()
	if err != nil {
		return nil, err
	}
	clients, err := kube.New(restConfig)
	if err != nil {
		return nil, err
	}
	namespace, _, err := a.kubeFlags.ToRawKubeConfigLoader().Namespace()
	if err != nil {
		return nil, err
	}
	if !object.ValidNamespace(namespace) {
		return nil, fmt.Errorf("%q is not the name of a namespace", namespace)
	}
	session := &Session{Config: restConfig, Clients: clients, Clock: a.Clock, Namespace: namespace}
	if err := session.open(ctx, a.sextonNamespace, file); err != nil {
		return nil, ShortenUnreachable(err)
	}
	return session, nil
}

// readConfigFlag returns the file that --sexton-config names, or nil without that flag.
func (a *App) readConfigFlag() (*config.File, error) {
	if a.sextonConfig == "" {
		return nil, nil
	}
	data, err := os.ReadFile(a.sextonConfig)
	if err != nil {
		return nil, fmt.Errorf("--sexton-config: %w", err)
	}
	file, err := config.ParseFile(data)
	if err != nil {
		return nil, fmt.Errorf("--sexton-config %s: %w", a.sextonConfig, err)
	}
	return &file, nil
}

// ShortenUnreachable shortens the error of a request that got no answer.
func ShortenUnreachable(err error) error {
	if failure, ok := errors.AsType[*url.Error](err); ok {
		if at, parseErr := url.Parse(failure.URL); parseErr == nil {
			return fmt.Errorf("cannot reach the cluster at %s: %w", at.Host, failure.Err)
		}
	}
	return err
}

// OnCluster completes a command that takes no argument, and gives it --output.
func (a *App) OnCluster(command *cobra.Command, run func(context.Context, *Session) error) *cobra.Command {
	command.Args = cobra.NoArgs
	command.ValidArgsFunction = cobra.NoFileCompletions
	command.RunE = func(command *cobra.Command, _ []string) error {
		session, err := a.Open(command.Context())
		if err != nil {
			return err
		}
		return run(command.Context(), session)
	}
	a.AddOutputFlag(command)
	return command
}

// OnTarget completes a command that works on one object, or on each that --selector matches, and gives it --output.
func (a *App) OnTarget(command *cobra.Command, run func(context.Context, *Session, Target) error) *cobra.Command {
	selector := command.Flags().StringP("selector", "l", "", "Work on each object of TYPE that has these labels")
	command.ValidArgsFunction = a.completeTarget
	command.RunE = func(command *cobra.Command, args []string) error {
		targets, err := a.findTargets(command.Context(), args, *selector)
		if err != nil {
			return err
		}
		for i, target := range targets {
			if i > 0 {
				a.printBetweenReports()
			}
			// A session holds the scope of one subject.
			session, err := a.Open(command.Context())
			if err != nil {
				return err
			}
			if err := run(command.Context(), session, target); err != nil {
				return err
			}
		}
		return nil
	}
	a.AddOutputFlag(command)
	return command
}

func (a *App) findTargets(ctx context.Context, args []string, selector string) (targets []Target, err error) {
	if selector == "" {
		target, err := ParseTarget(args)
		return []Target{target}, err
	}
	if len(args) != 1 || strings.Contains(args[0], "/") {
		return nil, errors.New("with --selector, name a TYPE and no object")
	}
	// An empty selector would match every object.
	if parsed, err := labels.Parse(selector); err != nil || parsed.Empty() {
		return nil, fmt.Errorf("--selector: %q is not a label selector", selector)
	}
	session, err := a.Open(ctx)
	if err != nil {
		return nil, err
	}
	resource, err := session.Resource(args[0])
	if err != nil {
		return nil, err
	}
	matching := metav1.ListOptions{LabelSelector: selector}
	err = session.Reader.Live.Each(ctx, resource, session.Namespace, matching, func(m *object.Meta) error {
		targets = append(targets, Target{Type: args[0], Name: m.Name})
		return nil
	})
	if err == nil && len(targets) == 0 {
		return nil, fmt.Errorf("none of the %s matches %s", resource, selector)
	}
	return targets, err
}

// Target is an object as the user named it.
type Target struct{ Type, Name string }

// ParseTarget reads TYPE/NAME or TYPE NAME. cli-runtime's builder would not do: its errors speak of files and of
// kubectl get, and it needs the type to be served, while why also answers for an owner whose CRD has gone.
func ParseTarget(args []string) (Target, error) {
	parts := strings.Split(strings.Join(args, "/"), "/")
	if len(parts) != 2 || parts[0] == "" || parts[1] == "" {
		return Target{}, errors.New("name one object, as TYPE/NAME or TYPE NAME")
	}
	return Target{Type: parts[0], Name: parts[1]}, nil
}
