package operator

import (
	"slices"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// A clue is one thing that an owner shows of who looks after it. Most owners of a kind show the same few.
type clue struct {
	sort      clueSort
	finalizer string
	account   config.Account
	manager   string
}

type clueSort int

const (
	// carried: an owner has the finalizer.
	carried clueSort = iota
	// addedInPod and addedOutside: the account added the finalizer, and is no pipeline.
	addedInPod
	addedOutside
	// addedByTool: the account added the finalizer through a tool such as Helm.
	addedByTool
	// written: the manager wrote the status or the finalizer.
	written
)

func cluesOf(owner *object.Meta) (clues []clue) {
	finalizers := config.OperatorFinalizers(owner)
	if len(finalizers) == 0 {
		return nil
	}
	for _, finalizer := range finalizers {
		clues = append(clues, clue{sort: carried, finalizer: finalizer})
		writers := writes{}
		writers.add(owner, finalizer)
		for manager := range writers {
			clues = append(clues, clue{sort: written, finalizer: finalizer, manager: manager})
		}
	}
	for _, source := range link.FinalizerSources(owner) {
		account, err := config.ParseAccount(source.Account)
		if err != nil || !slices.Contains(finalizers, source.Finalizer) {
			continue
		}
		added := clue{sort: addedOutside, finalizer: source.Finalizer, account: account}
		switch {
		case source.ByTool(owner):
			added.sort = addedByTool
		case source.ByPipeline(owner):
			continue // An operator that makes owners writes their spec too, so its role decides.
		case source.InPod:
			added.sort = addedInPod
		}
		clues = append(clues, added)
	}
	return clues
}

// A summary is what the clues in one namespace say about one finalizer.
type summary struct {
	// adders are no pipelines, and tools are.
	adders, tools []config.Account
	// outside is true if an adder may run outside the cluster, where no role or pod would show it.
	outside  bool
	managers []string
}

// summarize sorts clues by finalizer.
func summarize(clues []clue) map[string]summary {
	summaries := map[string]summary{}
	for _, c := range clues {
		s := summaries[c.finalizer]
		switch c.sort {
		case addedInPod, addedOutside:
			s.adders = append(s.adders, c.account)
			s.outside = s.outside || c.sort == addedOutside
		case addedByTool:
			s.tools = append(s.tools, c.account)
		case written:
			s.managers = append(s.managers, c.manager)
		case carried:
		}
		summaries[c.finalizer] = s
	}
	return summaries
}

// pipelineAccounts are the names under which Argo CD, Flux and the usual CI systems deploy.
var pipelineAccounts = []config.Glob{
	"*argocd-application*controller", "*argocd-server", "kustomize-controller", "helm-controller",
	"ci", "ci-*", "*-ci", "pipeline", "*-pipeline", "*deployer", "*runner", "jenkins", "*-jenkins", "*gitlab-agent",
}

// isPipeline reports whether an account deploys for people. Such an account may go while the operator stays.
func (s summary) isPipeline(account config.Account) bool {
	hasName := func(name config.Glob) bool { return name.Match(account.Name) }
	return slices.Contains(s.tools, account) || slices.ContainsFunc(pipelineAccounts, hasName)
}
