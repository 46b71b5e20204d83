package cli

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/render"
)

// A completion that fails offers nothing, since the shell has nowhere to show an error.

func mustComplete(command *cobra.Command, flag string, complete cobra.CompletionFunc) {
	utilruntime.Must(command.RegisterFlagCompletionFunc(flag, complete))
}

// CompleteNames completes the names of a resource's objects.
func (a *App) CompleteNames(resource *object.Resource) cobra.CompletionFunc {
	return func(command *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		return Completions(a.objectNames(command.Context(), resource.String(), ""), typed)
	}
}

func (a *App) completeContext(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	kubeconfig, _ := a.kubeFlags.ToRawKubeConfigLoader().RawConfig()
	return Completions(slices.Collect(maps.Keys(kubeconfig.Contexts)), typed)
}

func (a *App) completeTarget(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	ctx := command.Context()
	typeName, _, hasSlash := strings.Cut(typed, "/")
	var words []string
	switch {
	case len(args) == 1 && !strings.Contains(args[0], "/"):
		words = a.objectNames(ctx, args[0], "")
	case len(args) == 0 && hasSlash:
		words = a.objectNames(ctx, typeName, typeName+"/")
	case len(args) == 0:
		words = a.typeNames(ctx)
	}
	return Completions(words, typed)
}

func (a *App) typeNames(ctx context.Context) (names []string) {
	session, err := a.Open(ctx)
	if err != nil {
		return nil
	}
	for _, listed := range session.Policies.Catalog() {
		names = append(names, listed.Resource.String())
	}
	return names
}

func (a *App) objectNames(ctx context.Context, typeName, prefix string) (names []string) {
	session, err := a.Open(ctx)
	if err != nil {
		return nil
	}
	resource, err := session.Resource(typeName)
	if err != nil {
		return nil
	}
	_ = session.Reader.Live.Each(ctx, resource, session.Namespace, metav1.ListOptions{}, func(m *object.Meta) error {
		names = append(names, prefix+m.Name)
		return nil
	})
	return names
}

// Completions offers the words that begin with what was typed, and are safe for a terminal.
func Completions(words []string, typed string) ([]string, cobra.ShellCompDirective) {
	words = slices.DeleteFunc(words, func(word string) bool {
		return !strings.HasPrefix(word, typed) || render.Line(word) != word
	})
	slices.Sort(words)
	return words, cobra.ShellCompDirectiveNoFileComp
}
