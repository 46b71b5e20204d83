// Command sexton is the admission webhook and the cleanup controller.
package main

import (
	"flag"
	"fmt"
	"log/slog"
	"os"

	"github.com/go-logr/logr"
	"github.com/go-logr/zapr"
	"github.com/spf13/cobra"
	"go.uber.org/zap/zapcore"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"sexton.dev/sexton/internal/version"
)

func main() {
	if err := newCommand().ExecuteContext(signals.SetupSignalHandler()); err != nil {
		fmt.Fprintln(os.Stderr, "sexton:", err)
		os.Exit(1)
	}
}

func newCommand() *cobra.Command {
	o := options{clock: clock.RealClock{}}
	var logging zap.Options
	command := &cobra.Command{
		Use:     "sexton",
		Short:   "Make the deletion of custom resources finish, whatever state their operator is in",
		Version: version.String(),
		Args:    cobra.NoArgs,

		SilenceUsage:      true,
		SilenceErrors:     true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		PersistentPreRun: func(command *cobra.Command, _ []string) {
			log := zapr.NewLogger(zap.NewRaw(zap.UseFlagOptions(&logging), quietStacks(&logging)))
			ctrllog.SetLogger(log)
			klog.SetLogger(log)
			// The managers' servers report failed handshakes through the standard logger.
			slog.SetDefault(slog.New(logr.ToSlogHandler(log)))
			command.SetContext(logr.NewContext(command.Context(), log))
		},
		RunE: func(command *cobra.Command, _ []string) error {
			if err := o.complete(command.Flags()); err != nil {
				return err
			}
			return serve(command.Context(), &o)
		},
	}
	zapFlags := flag.NewFlagSet("zap", flag.ContinueOnError)
	logging.BindFlags(zapFlags)
	command.PersistentFlags().AddGoFlagSet(zapFlags)
	o.bindShared(command.PersistentFlags())
	o.bind(command.Flags())
	command.AddCommand(newUninstallCommand(&o), newCheckCommand(&o), newVersionCommand())
	return command
}

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Show the version",
		Args:  cobra.NoArgs,
		Run: func(command *cobra.Command, _ []string) {
			fmt.Fprintln(command.OutOrStdout(), "sexton version", version.String())
		},
	}
}

// quietStacks keeps stack traces out of ordinary errors, which name their cause, unless a flag asks for them.
func quietStacks(flags *zap.Options) zap.Opts {
	return func(o *zap.Options) {
		if flags.StacktraceLevel == nil {
			o.StacktraceLevel = zapcore.PanicLevel
		}
	}
}
