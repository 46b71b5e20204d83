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

// This file follows a guide as its reader would. An sh block is run. A console block is run command by command, and
// each must print what the page shows. With UPDATE_GUIDES=1, output that differs is written into the page instead.

var (
	fenced = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	// prompted is a command of a console block, with the lines that continue it.
	prompted = regexp.MustCompile(`(?m)^\$ ((?:.*\\\n)*.*)\n`)
	// volatile is what differs from run to run: times, durations, and generated names.
	volatile = regexp.MustCompile(`\d{4}-\d\d-\d\d[T ][\d:]+(Z| UTC)?|\b\d\d:\d\d(:\d\d)?\b|\b(\d+[dhms])+\b|` +
		`\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|-[0-9a-f]{12}\b|-[b-df-hj-np-tv-z2-9]{6,10}-[a-z0-9]{5}\b`)
)

// ellipsis in a page's output stands for any text.
const ellipsis = "…"

// A shell runs commands in a directory of its own, without the caller's settings, which could name another cluster.
type shell struct {
	*cluster
	home, dir string
	variables []string
}

func (c *cluster) newShell() *shell {
	c.t.Helper()
	s := &shell{cluster: c, home: c.t.TempDir(), dir: c.t.TempDir()}
	s.set("HOME", s.home)
	s.set("KUBECONFIG", *kubeconfig)
	s.set("PATH", s.home+"/.local/bin:"+filepath.Dir(*helm4)+":"+os.Getenv("PATH"))
	return s
}

func (s *shell) set(variable, value string) {
	s.variables = append(s.variables, variable+"="+value)
}

// enterCheckout lets make use what has been fetched and compiled, since the cluster has no route out.
func (s *shell) enterCheckout() {
	s.t.Helper()
	s.dir = harness.Root(s.t)
	for _, variable := range []string{"GOCACHE", "GOMODCACHE", "GOFLAGS", "CGO_ENABLED"} {
		value, err := exec.CommandContext(s.t.Context(), "go", "env", variable).Output()
		must(s.t, err)
		s.set(variable, strings.TrimSpace(string(value)))
	}
	s.set("XDG_CACHE_HOME", strings.Split(*helm4, "/sexton/helm-")[0])
	s.set("PLATFORMS", os.Getenv("PLATFORMS"))
}

func (s *shell) try(commands string) (string, error) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.afterwards(), 3*harness.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "/bin/sh", "-euc", commands)
	cmd.Dir = s.dir
	cmd.Env = s.variables
	cmd.WaitDelay = harness.Quiet
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func (s *shell) sh(commands string) string {
	s.t.Helper()
	output, err := s.try(commands)
	if err != nil {
		s.t.Fatalf("%s: %v\n%s", commands, err, output)
	}
	return output
}

type block struct{ language, text string }

// A page is a guide that a test is following. The test fails unless it runs every block.
type page struct {
	*shell
	path string
	// blocks are those that have not been run yet.
	blocks []block
}

func (c *cluster) open(guide string) *page {
	c.t.Helper()
	s := c.newShell()
	s.sh("mkdir -p ~/.local/bin && ln -s '" + *plugin + "' ~/.local/bin/")
	p := s.another(filepath.Join("docs", "guides", guide))
	c.t.Cleanup(func() {
		if len(p.blocks) > 0 && !c.t.Failed() {
			c.t.Errorf("%s has blocks that the test does not run: %v", guide, p.blocks)
		}
	})
	return p
}

// another opens any page, of which the test may run only the first blocks.
func (s *shell) another(path string) *page {
	s.t.Helper()
	p := &page{shell: s, path: filepath.Join(harness.Root(s.t), path)}
	for _, match := range fenced.FindAllStringSubmatch(p.read(), -1) {
		switch language := match[1]; language {
		case "sh", "console":
			p.blocks = append(p.blocks, block{language, match[2]})
		case "yaml":
		default:
			s.t.Fatalf("nothing would run this block of %s:\n%s", path, match[0])
		}
	}
	return p
}

func (p *page) read() string {
	p.t.Helper()
	text, err := os.ReadFile(p.path)
	must(p.t, err)
	return string(text)
}

// run runs the next block, which must have the words in it.
func (p *page) run(words string) {
	p.t.Helper()
	if len(p.blocks) == 0 || !strings.Contains(p.blocks[0].text, words) {
		p.t.Fatalf("the next block of %s should have %q, but these are left: %v", p.path, words, p.blocks)
	}
	next := p.blocks[0]
	p.blocks = p.blocks[1:]
	if next.language == "sh" {
		p.sh(next.text)
		return
	}
	outputs := prompted.Split(next.text, -1)[1:]
	var updated strings.Builder
	for i, command := range prompted.FindAllStringSubmatch(next.text, -1) {
		updated.WriteString(command[0] + p.check(command[1], outputs[i]))
	}
	if updated.String() != next.text {
		text := strings.Replace(p.read(), next.text+"```", updated.String()+"```", 1)
		must(p.t, os.WriteFile(p.path, []byte(text), 0o600))
	}
}

// check runs a command, which may fail only if the page shows an error. It returns the output that the page is to have.
func (p *page) check(command, shown string) string {
	p.t.Helper()
	printed, err := p.try(command)
	if showsError := strings.HasPrefix(shown, "Error"); showsError != (err != nil) {
		p.t.Fatalf("%s ended with the error %v, and printed:\n%s", command, err, printed)
	}
	switch {
	case shows(shown, printed):
	case os.Getenv("UPDATE_GUIDES") != "":
		return printed
	default:
		p.t.Errorf("%s printed:\n%s\nbut the page shows:\n%s", command, printed, shown)
	}
	return shown
}

func shows(shown, printed string) bool {
	pieces := strings.Split(shown, ellipsis)
	for i, piece := range pieces {
		pieces[i] = regexp.QuoteMeta(words(piece))
	}
	return regexp.MustCompile("^" + strings.Join(pieces, ".*") + "$").MatchString(words(printed))
}

// words leaves out where lines break, which depends on the length of what is volatile.
func words(output string) string {
	output = strings.Join(strings.Fields(strings.ReplaceAll(output, "│", "")), " ")
	return volatile.ReplaceAllString(output, "*")
}
