package controlplane

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

// findTools looks in KUBEBUILDER_ASSETS, or else where `make tools` puts the
// programs for K8S_VERSION.
func findTools() (string, error) {
	dirs, err := toolDirs()
	if err != nil {
		return "", err
	}
	var first error
	for _, dir := range dirs {
		err := hasTools(dir)
		if err == nil {
			return dir, nil
		}
		if first == nil {
			first = err
		}
	}
	return "", fmt.Errorf("the control plane's programs are missing; run `make tools`: %w", first)
}

func toolDirs() ([]string, error) {
	if dir := os.Getenv("KUBEBUILDER_ASSETS"); dir != "" {
		return []string{dir}, nil
	}
	cache := os.Getenv("XDG_CACHE_HOME")
	if cache == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return nil, fmt.Errorf("finding the cache of tools: %w", err)
		}
		cache = filepath.Join(home, ".cache")
	}
	names := []string{"conda-1.34.3", "kubernetes-1.37.2"}
	if version := os.Getenv("K8S_VERSION"); version != "" {
		names = []string{"conda-" + version, "kubernetes-" + version}
	}
	for i, name := range names {
		names[i] = filepath.Join(cache, "sexton", name, "bin")
	}
	return names, nil
}

func hasTools(dir string) error {
	for _, tool := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kubectl"} {
		if _, err := exec.LookPath(filepath.Join(dir, tool)); err != nil {
			return err
		}
	}
	return nil
}

// WriteKubeconfig saves the address, trust, token and impersonation of config.
func WriteKubeconfig(path string, config *rest.Config) error {
	const name = "loopback"
	err := clientcmd.WriteToFile(api.Config{
		CurrentContext: name,
		Contexts:       map[string]*api.Context{name: {Cluster: name, AuthInfo: name}},
		Clusters: map[string]*api.Cluster{name: {
			Server:                   config.Host,
			CertificateAuthorityData: config.CAData,
		}},
		AuthInfos: map[string]*api.AuthInfo{name: {
			Token:                config.BearerToken,
			Impersonate:          config.Impersonate.UserName,
			ImpersonateUserExtra: config.Impersonate.Extra,
		}},
	}, path)
	if err != nil {
		return fmt.Errorf("writing a kubeconfig: %w", err)
	}
	return nil
}
