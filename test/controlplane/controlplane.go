// Package controlplane runs etcd, kube-apiserver and kube-controller-manager on
// loopback. Sexton's work lies in the garbage collector's and the namespace
// controller's edge cases, and envtest has neither.
//
// There is no kubelet and no workload controller: a Deployment makes no pods,
// and a pod has whatever status a test gives it.
package controlplane

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// Options add to the defaults. Of two flags with one name, the later wins.
type Options struct {
	APIServerFlags         []string
	ControllerManagerFlags []string
	// Env has variables for every process, as NAME=VALUE.
	Env []string
}

// ControlPlane is a running cluster without nodes. Its methods that stop or
// start a process must not be called concurrently.
type ControlPlane struct {
	// Config is an administrator's, without a client-side rate limit.
	Config *rest.Config
	// Kubeconfig is the path of a file with the same credentials.
	Kubeconfig string
	// Dir is a scratch directory, which Stop removes.
	Dir string

	tools                       string
	options                     Options
	etcdURL                     string
	apiPort                     string
	etcd, apiServer, controller *Process
	restores                    int
	dismissWatchdog             func()
}

// Start returns once the API server is ready. The controller manager follows
// within a second or two.
func Start(ctx context.Context, options Options) (*ControlPlane, error) {
	tools, err := findTools()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "sexton-")
	if err != nil {
		return nil, fmt.Errorf("making the control plane's directory: %w", err)
	}
	c := &ControlPlane{Dir: dir, Kubeconfig: filepath.Join(dir, "kubeconfig"), tools: tools, options: options}
	// The second lets the other watchdogs end what writes there.
	c.dismissWatchdog, err = startWatchdog(`sleep 1; rm -rf -- "$0"`, dir)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("starting a watchdog: %w", err), os.Remove(dir))
	}
	if err := c.start(ctx); err != nil {
		c.Stop()
		return nil, err
	}
	return c, nil
}

func (c *ControlPlane) start(ctx context.Context) error {
	if err := c.writeCredentials(); err != nil {
		return fmt.Errorf("making credentials: %w", err)
	}
	if err := c.startEtcd(ctx); err != nil {
		return err
	}
	if err := c.StartAPIServer(ctx); err != nil {
		return err
	}
	return c.RestartControllerManager()
}

// Stop kills every process and removes Dir.
func (c *ControlPlane) Stop() {
	c.controller.Kill()
	c.apiServer.Kill()
	c.etcd.Kill()
	_ = os.RemoveAll(c.Dir) // At worst a temporary directory stays.
	c.dismissWatchdog()
}

// Kubectl is the path of a kubectl of the cluster's version.
func (c *ControlPlane) Kubectl() string {
	return filepath.Join(c.tools, "kubectl")
}

// Servers returns the running API server and etcd.
func (c *ControlPlane) Servers() []*Process { return []*Process{c.apiServer, c.etcd} }

// APIServerLog is the path of the file with the API server's output.
func (c *ControlPlane) APIServerLog() string { return c.path("kube-apiserver.log") }

// StopAPIServer kills the API server. The data stays.
func (c *ControlPlane) StopAPIServer() {
	c.apiServer.Kill()
}

// StartAPIServer starts it on the same address, and waits until it is ready.
func (c *ControlPlane) StartAPIServer(ctx context.Context) error {
	client, err := discovery.NewDiscoveryClientForConfig(c.Config)
	if err != nil {
		return fmt.Errorf("making a client: %w", err)
	}
	c.apiServer, err = c.run("kube-apiserver", append([]string{
		"--etcd-servers=" + c.etcdURL,
		"--bind-address=127.0.0.1",
		"--advertise-address=127.0.0.1",
		"--endpoint-reconciler-type=none", // An endpoint may not be on loopback.
		"--secure-port=" + c.apiPort,
		"--tls-cert-file=" + c.path("apiserver.crt"),
		"--tls-private-key-file=" + c.path("apiserver.key"),
		"--token-auth-file=" + c.path("tokens.csv"),
		"--authorization-mode=RBAC",
		"--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + c.path("accounts.key"),
		"--service-account-signing-key-file=" + c.path("accounts.key"),
		"--service-cluster-ip-range=10.96.0.0/16",
		// A webhook's Service resolves to its endpoints, so one without any
		// fails at once, and no cluster IP is ever dialled.
		"--enable-aggregator-routing=true",
	}, c.options.APIServerFlags...))
	if err != nil {
		return err
	}
	return c.apiServer.Await(ctx, func(ctx context.Context) error {
		return client.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	})
}

// RestartAPIServer breaks every connection and empties the watch cache.
func (c *ControlPlane) RestartAPIServer(ctx context.Context) error {
	c.StopAPIServer()
	return c.StartAPIServer(ctx)
}

// Collecting tells whether the garbage collector runs.
func (c *ControlPlane) Collecting() bool {
	return c.controller.Running()
}

// StopControllerManager stops garbage collection and namespace deletion.
func (c *ControlPlane) StopControllerManager() {
	c.controller.Kill()
}

// RestartControllerManager starts a new controller manager, with these flags
// after those of Options. Its garbage collector knows every kind at once,
// where a running one looks for new kinds only every 30 seconds.
func (c *ControlPlane) RestartControllerManager(flags ...string) error {
	c.StopControllerManager()
	args := append([]string{
		"--kubeconfig=" + c.Kubeconfig,
		"--controllers=garbagecollector,namespace,serviceaccount,clusterrole-aggregation,pvc-protection,pv-protection",
		"--leader-elect=false",
		"--secure-port=0",
	}, c.options.ControllerManagerFlags...)
	var err error
	c.controller, err = c.run("kube-controller-manager", append(args, flags...))
	return err
}

func (c *ControlPlane) startEtcd(ctx context.Context) error {
	address, err := FreeAddress()
	if err != nil {
		return err
	}
	c.etcdURL = "http://" + address
	c.etcd, err = c.run("etcd", []string{
		"--data-dir=" + c.path("etcd"),
		"--listen-client-urls=" + c.etcdURL,
		"--advertise-client-urls=" + c.etcdURL,
		"--listen-peer-urls=http://127.0.0.1:0",
		"--unsafe-no-fsync",
		// A lone member waits out one election before it serves.
		"--heartbeat-interval=50",
		"--election-timeout=250",
	})
	if err != nil {
		return err
	}
	return c.etcd.Await(ctx, Answers(c.etcdURL+"/health"))
}

func (c *ControlPlane) writeCredentials() error {
	address, err := FreeAddress()
	if err != nil {
		return err
	}
	_, c.apiPort, err = net.SplitHostPort(address)
	if err != nil {
		return err
	}
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	if err != nil {
		return err
	}
	accountsKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	c.Config = &rest.Config{
		Host:            "https://" + address,
		BearerToken:     rand.Text(),
		TLSClientConfig: rest.TLSClientConfig{CAData: certificate},
		QPS:             -1,
	}
	for name, content := range map[string][]byte{
		"apiserver.crt": certificate,
		"apiserver.key": key,
		"accounts.key":  accountsKey,
		"tokens.csv":    []byte(c.Config.BearerToken + ",admin,admin,system:masters\n"),
	} {
		if err := os.WriteFile(c.path(name), content, 0o600); err != nil {
			return err
		}
	}
	return WriteKubeconfig(c.Kubeconfig, c.Config)
}

func (c *ControlPlane) run(tool string, args []string) (*Process, error) {
	return StartProcess(filepath.Join(c.tools, tool), args, c.options.Env, c.path(tool+".log"))
}

func (c *ControlPlane) path(name string) string {
	return filepath.Join(c.Dir, name)
}
