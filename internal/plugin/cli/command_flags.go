package cli

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
)

// A Choice is a flag that takes one of a few words.
type Choice struct {
	Value   string
	Allowed []string
}

func (c *Choice) String() string { return c.Value }

// Type implements pflag.Value.
func (c *Choice) Type() string { return "string" }

// Set implements pflag.Value.
func (c *Choice) Set(text string) error {
	if !slices.Contains(c.Allowed, text) {
		return errors.New("it must be one of " + strings.Join(c.Allowed, ", "))
	}
	c.Value = text
	return nil
}

// AddTo adds the flag to a command, with its completions.
func (c *Choice) AddTo(command *cobra.Command, name, shorthand, usage string) {
	command.Flags().VarP(c, name, shorthand, usage)
	mustComplete(command, name, cobra.FixedCompletions(c.Allowed, cobra.ShellCompDirectiveNoFileComp))
}

// A DryRun is the flag --dry-run. It takes kubectl's words, and a boolean too.
type DryRun bool

func (d *DryRun) String() string { return strconv.FormatBool(bool(*d)) }

// Type implements pflag.Value.
func (d *DryRun) Type() string { return "bool" }

// Set implements pflag.Value.
func (d *DryRun) Set(text string) error {
	on, err := strconv.ParseBool(text)
	switch {
	case text == "client" || text == "server":
		on = true
	case err != nil && text != "none":
		return errors.New("it must be one of client, server, none")
	}
	*d = DryRun(on)
	return nil
}

// Consent is the flags of a command that changes something.
type Consent struct {
	Yes    bool
	DryRun DryRun
}

// AddTo adds the flags to a command.
func (c *Consent) AddTo(command *cobra.Command) {
	command.Flags().BoolVarP(&c.Yes, "yes", "y", false, "Go ahead without asking")
	command.Flags().VarPF(&c.DryRun, "dry-run", "", "Only show the plan").NoOptDefVal = "true"
}
