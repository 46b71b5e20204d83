package plugin

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/render"
)

// A completion that fails offers nothing, since the shell has nowhere to show an error.

func mustComplete(command *cobra.Command, flag string, complete cobra.CompletionFunc) {
	utilruntime.Must(command.RegisterFlagCompletionFunc(flag, complete))
}

func (a *app) completeFlags(root *cobra.Command) {
	mustComplete(root, "namespace", a.completeNames(kube.Namespaces))
	mustComplete(root, "sexton-namespace", a.completeNames(kube.Namespaces))
	mustComplete(root, "context", func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		config, _ := a.kube.ToRawKubeConfigLoader().RawConfig()
		return offer(slices.Collect(maps.Keys(config.Contexts)), typed)
	})
}

func (a *app) completeNames(resource *object.Resource) cobra.CompletionFunc {
	return func(command *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		return offer(a.names(command.Context(), resource.String(), ""), typed)
	}
}

func (a *app) completeTarget(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	ctx := command.Context()
	var words []string
	switch kind, _, slash := strings.Cut(typed, "/"); {
	case len(args) == 1 && !strings.Contains(args[0], "/"):
		words = a.names(ctx, args[0], "")
	case len(args) > 0:
	case slash:
		words = a.names(ctx, kind, kind+"/")
	default:
		if session, err := a.open(ctx); err == nil {
			for _, listed := range session.Catalog() {
				words = append(words, listed.Resource.String())
			}
		}
	}
	return offer(words, typed)
}

func (a *app) names(ctx context.Context, kind, prefix string) (names []string) {
	session, err := a.open(ctx)
	if err != nil {
		return nil
	}
	namespace, _ := a.namespace() // open has checked it.
	if resource, err := session.Resource(kind); err == nil {
		_ = session.Reader.Live.Each(ctx, resource, namespace, metav1.ListOptions{}, func(m *object.Meta) error {
			names = append(names, prefix+m.Name)
			return nil
		})
	}
	return names
}

func offer(words []string, typed string) ([]string, cobra.ShellCompDirective) {
	words = slices.DeleteFunc(words, func(word string) bool { return !strings.HasPrefix(word, typed) || render.Line(word) != word })
	slices.Sort(words)
	return words, cobra.ShellCompDirectiveNoFileComp
}
