package cli

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/operator"
)

// defaultNamespace is where the kustomization installs Sexton.
const defaultNamespace = "sexton-system"

// Controller is what the cluster shows of Sexton itself.
type Controller struct {
	Namespace string
	// Account is the one that the controller runs as. It is blank if the cluster does not show one.
	Account config.Account
	// Installed is true if the controller's Deployment exists, or if the controller is Outside.
	Installed bool
	// Outside is true if Sexton's webhook points outside the cluster.
	Outside bool
	// Outage completes "its Deployment ..." with why the controller is down. It is empty if a pod is ready.
	Outage string
	// Mode and Config are the Deployment's --mode and --config.
	Mode   v1alpha1.Mode
	Config config.File
}

// FindController reads the settings that come with the controller's process, without which a command could disagree
// with the controller. namespace may be empty. The result holds what was found before any error.
func FindController(ctx context.Context, clients *kube.Clients, namespace string) (Controller, error) {
	c := Controller{Account: boundAccount(ctx, clients), Mode: v1alpha1.ModeEnforce}
	c.Namespace = cmp.Or(namespace, c.Account.Namespace, defaultNamespace)
	configurations := clients.Kube.AdmissionregistrationV1().MutatingWebhookConfigurations()
	hooks, err := configurations.Get(ctx, config.InstallationName, metav1.GetOptions{})
	if err == nil && len(hooks.Webhooks) > 0 {
		service := hooks.Webhooks[0].ClientConfig.Service
		if service == nil {
			c.Installed = true
			c.Outside = true
			return c, nil
		}
		namespace = cmp.Or(namespace, service.Namespace)
	}

	deployments, err := clients.Kube.AppsV1().Deployments(namespace).List(ctx, kube.Named(config.InstallationName))
	if err != nil {
		return c, fmt.Errorf("looking for Sexton's Deployment: %w", err)
	}
	found := slices.DeleteFunc(deployments.Items, func(d appsv1.Deployment) bool {
		return d.Spec.Template.Labels["app.kubernetes.io/name"] != config.InstallationName
	})
	switch len(found) {
	case 0:
		c.Namespace = cmp.Or(namespace, c.Namespace)
		return c, nil
	case 1:
		pod := &found[0].Spec.Template.Spec
		c.Namespace = found[0].Namespace
		c.Account = config.Account{Namespace: c.Namespace, Name: cmp.Or(pod.ServiceAccountName, "default")}
		c.Installed = true
		c.Outage = outageOf(&found[0])
		err := c.readFlags(ctx, clients, pod)
		return c, err
	}
	return c, fmt.Errorf("namespaces %s and %s both have a Deployment of Sexton",
		found[0].Namespace, found[1].Namespace)
}

func outageOf(deployment *appsv1.Deployment) string {
	switch {
	case ptr.Deref(deployment.Spec.Replicas, 1) == 0:
		return "is scaled to zero"
	case deployment.Status.ReadyReplicas == 0:
		return "has no ready pod"
	}
	return ""
}

// boundAccount returns the account that has Sexton's ClusterRole, or a blank one. It lists, as the search for an
// operator does, so whoever could take Sexton for an operator also learns which account is Sexton's.
func boundAccount(ctx context.Context, clients *kube.Clients) config.Account {
	bindings, err := clients.Kube.RbacV1().ClusterRoleBindings().List(ctx, kube.Named(config.InstallationName))
	if err != nil || len(bindings.Items) == 0 {
		return config.Account{}
	}
	for _, subject := range bindings.Items[0].Subjects {
		if account, isAccount := operator.AccountOf(subject, ""); isAccount {
			return account
		}
	}
	return config.Account{}
}

func (c *Controller) readFlags(ctx context.Context, clients *kube.Clients, pod *corev1.PodSpec) (err error) {
	container := pod.Containers[0]
	if mode := flagValue(container.Args, "--mode"); mode != "" {
		c.Mode, err = config.ParseMode(mode)
		if err != nil {
			return fmt.Errorf("reading Sexton's --mode: %w", err)
		}
	}

	file := flagValue(container.Args, "--config")
	if file == "" {
		return nil
	}
	name := configMapAt(pod, container, path.Dir(file))
	if name == "" {
		return fmt.Errorf("the file of Sexton's --config, %s, does not come from a ConfigMap", file)
	}
	configMap, err := clients.Kube.CoreV1().ConfigMaps(c.Namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("the ConfigMap %s/%s, which has Sexton's settings, does not exist", c.Namespace, name)
	}
	if err != nil {
		return fmt.Errorf("reading Sexton's configuration: %w", err)
	}
	text, found := configMap.Data[path.Base(file)]
	if !found {
		return fmt.Errorf("ConfigMap %s/%s has no key %s", c.Namespace, name, path.Base(file))
	}
	c.Config, err = config.ParseFile([]byte(text))
	if err != nil {
		return fmt.Errorf("ConfigMap %s/%s: %w", c.Namespace, name, err)
	}
	return nil
}

// flagValue returns the last value of a flag, as the program would read it.
func flagValue(args []string, flag string) (value string) {
	for i, arg := range args {
		if text, joined := strings.CutPrefix(arg, flag+"="); joined {
			value = text
		} else if arg == flag && i+1 < len(args) {
			value = args[i+1]
		}
	}
	return value
}

func configMapAt(pod *corev1.PodSpec, container corev1.Container, dir string) string {
	for _, mount := range container.VolumeMounts {
		for _, volume := range pod.Volumes {
			if path.Clean(mount.MountPath) == dir && volume.Name == mount.Name && volume.ConfigMap != nil {
				return volume.ConfigMap.Name
			}
		}
	}
	return ""
}
