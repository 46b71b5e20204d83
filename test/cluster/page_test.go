//go:build cluster

package cluster

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"sexton.dev/sexton/test/harness"
)

var fenced = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")

// A page of the manual is followed block by block, in a directory that looks like a checkout.
type page struct {
	*cluster
	name, text, dir string
	// blocks are those that have not been run yet.
	blocks    []string
	variables []string
}

// open takes pairs of a name on the page and the test's name for it. The test fails unless it runs every block.
func (c *cluster) open(name string, names ...string) *page {
	c.t.Helper()
	root := harness.Root(c.t)
	text, err := os.ReadFile(filepath.Join(root, "docs", name))
	must(c.t, err)
	p := &page{cluster: c, name: name, text: string(text), dir: c.t.TempDir()}
	rename := strings.NewReplacer(names...)
	for _, block := range fenced.FindAllStringSubmatch(p.text, -1) {
		if block[1] == "sh" {
			p.blocks = append(p.blocks, rename.Replace(block[2]))
		} else if block[1] != "yaml" {
			c.t.Fatalf("%s has a block that is neither sh nor yaml, so nothing would run it:\n%s", name, block[0])
		}
	}
	for _, dir := range []string{"charts/sexton", "config/samples"} {
		must(c.t, os.CopyFS(filepath.Join(p.dir, dir), os.DirFS(filepath.Join(root, dir))))
	}

	// The shell gets none of the caller's environment, which could name another cluster.
	kubectl, err := exec.LookPath("kubectl")
	must(c.t, err)
	p.set("PATH", strings.Join([]string{filepath.Dir(*plugin), filepath.Dir(*helm4), filepath.Dir(kubectl)}, ":"))
	p.set("HOME", p.dir)
	p.set("KUBECONFIG", *kubeconfig)
	repository, tag := splitImage(*image)
	p.set("REPOSITORY", repository)
	p.set("TAG", tag)

	c.t.Cleanup(func() {
		if len(p.blocks) > 0 && !c.t.Failed() {
			c.t.Errorf("%s has blocks that the test does not run:\n%s", name, strings.Join(p.blocks, "\n"))
		}
	})
	return p
}

// set gives a value to a variable that the page asks its reader to set.
func (p *page) set(variable, value string) {
	p.variables = append(p.variables, variable+"="+value)
}

// next takes the next block, which must have the words in it.
func (p *page) next(words string) string {
	p.t.Helper()
	if len(p.blocks) == 0 || !strings.Contains(p.blocks[0], words) {
		p.t.Fatalf("the next block of %s should have %q, but these are left:\n%s",
			p.name, words, strings.Join(p.blocks, "\n"))
	}
	block := p.blocks[0]
	p.blocks = p.blocks[1:]
	return block
}

// run runs the next block, and checks that it prints each of wanted.
func (p *page) run(words string, wanted ...string) {
	p.t.Helper()
	block := p.next(words)
	output := p.shell(block)
	for _, want := range wanted {
		if !strings.Contains(output, want) {
			p.t.Errorf("the output lacks %q", want)
		}
	}
}

// leaveOut passes over the next block, which the page must admit.
func (p *page) leaveOut(words string) {
	p.t.Helper()
	before, _, _ := strings.Cut(p.text, "\n\n```sh\n"+p.next(words))
	paragraph := before[strings.LastIndex(before, "\n\n")+1:]
	if !strings.Contains(paragraph, "No test runs this block") {
		p.t.Errorf("%s does not say that no test runs the block with %q", p.name, words)
	}
}

func (p *page) shell(commands string) string {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.afterwards(), 2*harness.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "/bin/sh", "-euc", commands)
	cmd.Dir, cmd.Env, cmd.WaitDelay = p.dir, p.variables, harness.Quiet
	output, err := cmd.CombinedOutput()
	p.t.Logf("%s:\n%s\n%s", p.name, commands, output)
	must(p.t, err)
	return string(output)
}
