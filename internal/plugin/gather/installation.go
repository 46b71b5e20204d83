package gather

import (
	"cmp"
	"context"
	"fmt"
	"path"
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
	DefaultNamespace = "sexton-system"
)

// Controller is what the cluster shows of Sexton itself.
type Controller struct {
	Namespace string
	// Installed is true if its Deployment exists, or its webhook points Outside the cluster.
	Installed, Outside bool
	// Down is true if that Deployment has no ready pod.
	Down bool
	// Mode and Config are the Deployment's --mode and --config.
	Mode   v1alpha1.Mode
	Config config.File
}

// FindController reads the settings that come with the controller's process,
// without which a command could disagree with it. namespace may be empty. The
// result holds what was found before any error.
func FindController(ctx context.Context, clients *kube.Clients, namespace string) (Controller, error) {
	c := Controller{Namespace: cmp.Or(namespace, DefaultNamespace), Mode: v1alpha1.ModeEnforce}
	hooks, err := clients.Kube.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(ctx, InstallationName, metav1.GetOptions{})
	if err == nil && len(hooks.Webhooks) > 0 {
		service := hooks.Webhooks[0].ClientConfig.Service
		if service == nil {
			c.Installed, c.Outside = true, true
			return c, nil
		}
		namespace = cmp.Or(namespace, service.Namespace)
	}
	deployments, err := clients.Kube.AppsV1().Deployments(namespace).List(ctx, kube.Named(InstallationName))
	if err != nil {
		return c, fmt.Errorf("looking for Sexton's Deployment: %w", err)
	}
	var found []*appsv1.Deployment
	for i, deployment := range deployments.Items {
		if deployment.Spec.Template.Labels["app.kubernetes.io/name"] == InstallationName {
			found = append(found, &deployments.Items[i])
		}
	}
	switch len(found) {
	case 0:
		c.Namespace = cmp.Or(namespace, c.Namespace)
		return c, nil
	case 1:
		c.Namespace, c.Installed, c.Down = found[0].Namespace, true, found[0].Status.ReadyReplicas == 0
		err = c.readFlags(ctx, clients, &found[0].Spec.Template.Spec)
		return c, err
	}
	return c, fmt.Errorf("namespaces %s and %s both have a Deployment of Sexton", found[0].Namespace, found[1].Namespace)
}

func (c *Controller) readFlags(ctx context.Context, clients *kube.Clients, pod *corev1.PodSpec) (err error) {
	container := pod.Containers[0]
	if mode := flagValue(container.Args, "--mode"); mode != "" {
		if c.Mode, err = config.ParseMode(mode); err != nil {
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
	cfg, err := clients.Kube.CoreV1().ConfigMaps(c.Namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("the controller's ConfigMap %s/%s does not exist", c.Namespace, name)
	} else if err != nil {
		return fmt.Errorf("reading the controller's configuration: %w", err)
	}
	text, found := cfg.Data[path.Base(file)]
	if !found {
		return fmt.Errorf("ConfigMap %s/%s has no key %s", c.Namespace, name, path.Base(file))
	}
	if c.Config, err = config.ParseFile([]byte(text)); err != nil {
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
