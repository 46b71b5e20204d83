package main

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

const day = 24 * time.Hour

// options are the flags, and what follows from them.
type options struct {
	clock clock.WithTickerAndDelayedExecution

	kubeconfig           string
	namespace            string
	webhookConfiguration string
	caSecret             string

	mode              string
	configFile        string
	workers           int
	qps               float32
	releasesPerMinute int
	recordTTL         duration
	maxRecords        int

	webhookAddress string
	webhookURL     string
	webhookService string
	certDir        string
	caLifetime     duration

	metricsAddress string
	metricsSecure  bool
	probeAddress   string
	leaderElect    bool
	shutdownDelay  duration
	drainTimeout   duration

	// complete works these out.
	policy      config.Options
	webhookHost string
}

// bindShared defines the flags that the subcommands take too.
func (o *options) bindShared(flags *pflag.FlagSet) {
	flags.StringVar(&o.kubeconfig, "kubeconfig", "",
		"kubeconfig file; without it $KUBECONFIG, or the pod's ServiceAccount")
	flags.StringVar(&o.namespace, "namespace", "",
		"Sexton's own namespace (default: the pod's)")
	flags.StringVar(&o.webhookConfiguration, "webhook-configuration", "sexton",
		"name of the mutating and of the validating webhook configuration")
	flags.StringVar(&o.caSecret, "tls-ca-secret", "sexton-ca",
		"Secret that holds the built-in certificate authority")
}

func (o *options) bind(flags *pflag.FlagSet) {
	flags.StringVar(&o.mode, "mode", string(v1alpha1.ModeEnforce),
		"the strongest mode that any kind gets: enforce, audit or off")
	flags.StringVar(&o.configFile, "config", "",
		"file with defaults and per-kind settings, which win over annotations")
	flags.IntVar(&o.workers, "workers", config.DefaultWorkers,
		"concurrency of each kind, and of linking")
	flags.Float32Var(&o.qps, "kube-api-qps", noRateLimit,
		"the controller's limit on API requests a second; 0 leaves it to the API server")
	flags.IntVar(&o.releasesPerMinute, "max-releases-per-minute", 600,
		"limit on the releases of all kinds together; namespaces take turns")
	durationVar(flags, &o.recordTTL, "record-ttl", 30*day,
		"how long a finished Cleanup is kept, unless it is of an unresolved release")
	flags.IntVar(&o.maxRecords, "max-records", 5000,
		"number of Cleanups above which finished ones are deleted early; also limits a namespace's open ones")

	flags.StringVar(&o.webhookAddress, "webhook-bind-address", ":9443",
		"where to serve admission")
	flags.StringVar(&o.webhookURL, "webhook-url", "",
		"outside a cluster: register the webhook at this https URL")
	flags.StringVar(&o.webhookService, "webhook-service", "sexton",
		"in a cluster: the webhook's Service, for its certificate")
	flags.StringVar(&o.certDir, "tls-cert-dir", "",
		"directory with tls.crt, tls.key and ca.crt; without it the built-in authority is used")
	durationVar(flags, &o.caLifetime, "tls-ca-lifetime", 365*day,
		"lifetime of the built-in authority, which is renewed after two thirds of it")

	flags.StringVar(&o.metricsAddress, "metrics-bind-address", ":8443",
		"where to serve /metrics; 0 turns it off")
	flags.BoolVar(&o.metricsSecure, "metrics-secure", true,
		"serve metrics over HTTPS, only to users that may get /metrics")
	flags.StringVar(&o.probeAddress, "health-probe-bind-address", ":8081",
		"where to serve /healthz and /readyz; 0 turns it off")
	flags.BoolVar(&o.leaderElect, "leader-elect", true,
		"reconcile only while holding the Lease; off by default with --webhook-url")
	durationVar(flags, &o.shutdownDelay, "shutdown-delay", 5*time.Second,
		"how long admission is served after turning unready; 0 by default with --webhook-url")
	durationVar(flags, &o.drainTimeout, "graceful-shutdown-timeout", 30*time.Second,
		"how long collections that have begun may take after SIGTERM")
}

// complete checks the flags and reads the files that they name, before anything touches the cluster.
func (o *options) complete(flags *pflag.FlagSet) error {
	if err := o.checkLimits(); err != nil {
		return err
	}
	if err := o.completePolicy(); err != nil {
		return err
	}
	if err := o.completeNamespace(); err != nil {
		return err
	}
	o.policy.Namespace = o.namespace
	return o.completeWebhook(flags)
}

func (o *options) checkLimits() error {
	if _, err := config.ParseWorkers(strconv.Itoa(o.workers)); err != nil {
		return fmt.Errorf("--workers: %w", err)
	}
	switch {
	case o.releasesPerMinute < 1:
		return errors.New("--max-releases-per-minute must be at least 1; to stop releases, use --mode=audit")
	case o.maxRecords < 1:
		return errors.New("--max-records must be at least 1")
	case o.recordTTL.Duration < time.Second:
		return errors.New("--record-ttl must be at least 1s")
	case o.qps < 0:
		return errors.New("--kube-api-qps cannot be negative")
	}
	return nil
}

func (o *options) completePolicy() error {
	mode, err := config.ParseMode(o.mode)
	if err != nil {
		return fmt.Errorf("--mode: %w", err)
	}
	o.policy = config.Options{Mode: mode, Workers: o.workers, Environment: workerVariables()}
	if o.configFile == "" {
		return nil
	}
	data, err := os.ReadFile(o.configFile)
	if err != nil {
		return fmt.Errorf("--config: %w", err)
	}
	o.policy.File, err = config.ParseFile(data)
	if err != nil {
		return fmt.Errorf("--config %s: %w", o.configFile, err)
	}
	return nil
}

func workerVariables() map[string]string {
	variables := map[string]string{}
	for _, entry := range os.Environ() {
		if name, value, _ := strings.Cut(entry, "="); strings.HasPrefix(name, config.WorkersPrefix) {
			variables[name] = value
		}
	}
	return variables
}

func (o *options) completeNamespace() error {
	if o.namespace == "" {
		own, err := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
		if err != nil {
			return errors.New("--namespace is required outside a pod")
		}
		o.namespace = strings.TrimSpace(string(own))
	}
	if !object.ValidNamespace(o.namespace) {
		return fmt.Errorf("--namespace: %q is not a namespace's name", o.namespace)
	}
	return nil
}

// completeWebhook finds the webhook's host, and applies the defaults for running outside a cluster.
func (o *options) completeWebhook(flags *pflag.FlagSet) error {
	if o.webhookURL == "" {
		o.webhookHost = o.webhookService + "." + o.namespace + ".svc"
		return nil
	}
	address, err := url.Parse(o.webhookURL)
	if err != nil || !isHTTPSOrigin(address) {
		return fmt.Errorf("--webhook-url: %q is not of the form https://HOST:PORT", o.webhookURL)
	}
	o.webhookHost = address.Hostname()
	if !flags.Changed("leader-elect") {
		o.leaderElect = false
	}
	if !flags.Changed("shutdown-delay") {
		o.shutdownDelay.Duration = 0 // No Service has to notice.
	}
	return nil
}

func isHTTPSOrigin(address *url.URL) bool {
	return address.Scheme == "https" && address.Hostname() != "" && strings.Trim(address.RequestURI(), "/") == ""
}

// duration is a flag that also takes days.
type duration struct{ time.Duration }

func durationVar(flags *pflag.FlagSet, d *duration, name string, value time.Duration, usage string) {
	d.Duration = value
	flags.Var(d, name, usage)
}

func (d *duration) Set(text string) (err error) {
	d.Duration, err = config.ParseDuration(text)
	return err
}

func (d *duration) String() string {
	if d.Duration > 0 && d.Duration%day == 0 {
		return fmt.Sprintf("%dd", d.Duration/day)
	}
	return d.Duration.String()
}

func (*duration) Type() string { return "duration" }
