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

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
)

// The names that the chart and the kustomization give to an installation.
const (
	InstallationName = "sexton"
	defaultNamespace = "sexton-system"
)

// Controller is what the cluster shows of Sexton itself.
type Controller struct {
	Namespace string
	// Installed is true if the controller's Deployment exists, or if the controller is Outside.
	Installed bool
	// Outside is true if Sexton's webhook points outside the cluster.
	Outside bool
	// Down is true if the Deployment has no ready pod.
	Down bool
	// Mode and Config are the Deployment's --mode and --config.
	Mode   v1alpha1.Mode
	Config config.File
}

// FindController reads the settings that come with the controller's process, without which a command could disagree
// with the controller. namespace may be empty. The result holds what was found before any error.
func FindController(ctx context.Context, clients *kube.Clients, namespace string) (Controller, error) {
	c := Controller{Namespace: cmp.Or(namespace, defaultNamespace), Mode: v1alpha1.ModeEnforce}
	configurations := clients.Kube.AdmissionregistrationV1().MutatingWebhookConfigurations()
	hooks, err := configurations.Get(ctx, InstallationName, metav1.GetOptions{})
	if err == nil && len(hooks.Webhooks) > 0 {
		service := hooks.Webhooks[0].ClientConfig.Service
		if service == nil {
			c.Installed = true
			c.Outside = true
			return c, nil
		}
		namespace = cmp.Or(namespace, service.Namespace)
	}

	deployments, err := clients.Kube.AppsV1().Deployments(namespace).List(ctx, kube.Named(InstallationName))
	if err != nil {
		return c, fmt.Errorf("looking for Sexton's Deployment: %w", err)
	}
	found := slices.DeleteFunc(deployments.Items, func(d appsv1.Deployment) bool {
		return d.Spec.Template.Labels["app.kubernetes.io/name"] != InstallationName
	})
	switch len(found) {
	case 0:
		c.Namespace = cmp.Or(namespace, c.Namespace)
		return c, nil
	case 1:
		c.Namespace = found[0].Namespace
		c.Installed = true
		c.Down = found[0].Status.ReadyReplicas == 0
		err := c.readFlags(ctx, clients, &found[0].Spec.Template.Spec)
		return c, err
	}
	return c, fmt.Errorf("namespaces %s and %s both have a Deployment of Sexton",
		found[0].Namespace, found[1].Namespace)
}

func (c *Controller) readFlags(ctx context.Context, clients *kube.Clients, pod *corev1.PodSpec) (err error) {
	container := pod.Containers[0]
	if mode := flagValue(container.Args, "--mode"); mode != "" {
		c.Mode, err = config.ParseMode(mode)
		if err != nil {
			return fmt.Errorf("the controller's --mode: %w", err)
		}
	}

	file := flagValue(container.Args, "--config")
	if file == "" {
		return nil
	}
	name := configMapAt(pod, container, path.Dir(file))
	if name == "" {
		return fmt.Errorf("the controller's --config %s does not come from a ConfigMap", file)
	}
	configMap, err := clients.Kube.CoreV1().ConfigMaps(c.Namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("the controller's ConfigMap %s/%s does not exist", c.Namespace, name)
	}
	if err != nil {
		return fmt.Errorf("reading the controller's configuration: %w", err)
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
