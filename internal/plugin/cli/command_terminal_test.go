package cli

import (
	"testing"

	"k8s.io/cli-runtime/pkg/genericclioptions"
)

func TestSuggestedCommandsGoToTheSameCluster(t *testing.T) {
	app := &App{kubeFlags: genericclioptions.NewConfigFlags(false), sextonNamespace: "tools"}
	*app.kubeFlags.Context = "my cluster"
	*app.kubeFlags.BearerToken = "swordfish"
	for _, c := range []struct{ line, want string }{
		{
			line: "kubectl sexton release namespace/shop",
			want: "kubectl sexton release namespace/shop '--context=my cluster' --sexton-namespace=tools",
		},
		{
			line: "kubectl create namespace a && kubectl label a b=c",
			want: "kubectl create namespace a '--context=my cluster' && kubectl label a b=c '--context=my cluster'",
		},
		{
			line: "kubectl delete 'roles/a && kubectl b'",
			want: "kubectl delete 'roles/a && kubectl b' '--context=my cluster'",
		},
	} {
		if got := app.WithGlobalFlags(c.line); got != c.want {
			t.Errorf("want %s\n got %s", c.want, got)
		}
	}
}
