package operator

import (
	"cmp"
	"context"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// A survey gathers one account's installation.
type survey struct {
	*Finder
	installation
	account config.Account
	// templates has the labels and specs of the account's pods, and of those that its workloads will make.
	templates []*corev1.PodTemplateSpec
	// references name the owners of its workloads, and of pods that have no workload.
	references []metav1.OwnerReference
	// podNames has the beginnings of its pods' names.
	podNames []string
}

// readInstallation looks at an account live. Jobs and other pods that run to an end are no part of an operator.
func (f *Finder) readInstallation(ctx context.Context, account config.Account) (installation, error) {
	s := &survey{Finder: f, installation: installation{at: f.clock.Now()}, account: account}
	var err error
	s.exists, err = exists(ctx, f.clients, account)
	if err == nil {
		err = eachWorkload(ctx, f.lastingWorkloads(account.Namespace), s.addWorkload)
	}
	if err == nil {
		err = f.eachPod(ctx, account, s.addPod)
	}
	s.podsRead = f.clock.Now()
	if err != nil || len(s.templates) == 0 {
		return s.installation, err
	}

	for _, template := range s.templates {
		s.addNamedIn(&template.Spec)
	}
	for _, add := range []func(context.Context) error{s.addOwners, s.addServices, s.addLeases} {
		if err := add(ctx); err != nil && !apierrors.IsForbidden(err) {
			return s.installation, err
		}
	}
	return s.installation, nil
}

func (s *survey) add(kind schema.GroupKind, namespace, name string) {
	if key := (object.Key{Kind: kind, Namespace: namespace, Name: name}); !slices.Contains(s.parts, key) {
		s.parts = append(s.parts, key)
	}
}

func (s *survey) addCore(kind, name string) {
	s.add(schema.GroupKind{Kind: kind}, s.account.Namespace, name)
}

func (s *survey) addTemplate(of metav1.Object, template *corev1.PodTemplateSpec) {
	s.templates = append(s.templates, template)
	if created := of.GetCreationTimestamp().Time; created.After(s.newest) {
		s.newest = created
	}
}

func (s *survey) addWorkload(kind string, workload metav1.Object, template *corev1.PodTemplateSpec) {
	if cmp.Or(template.Spec.ServiceAccountName, "default") != s.account.Name {
		return
	}
	s.deployed = true
	s.add(schema.GroupKind{Group: appsv1.GroupName, Kind: kind}, s.account.Namespace, workload.GetName())
	s.addTemplate(workload, template)
	s.references = append(s.references, workload.GetOwnerReferences()...)
	s.podNames = append(s.podNames, workload.GetName()+"-")
}

func (s *survey) addPod(pod *corev1.Pod) {
	if pod.Spec.RestartPolicy != corev1.RestartPolicyAlways {
		return
	}
	s.pods = append(s.pods, podOf(pod))
	s.addTemplate(pod, &corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec})
	s.podNames = append(s.podNames, pod.Name)
	for _, ref := range pod.OwnerReferences {
		if link.KindOf(ref).Group == appsv1.GroupName {
			s.replicas = true
		} else {
			s.references = append(s.references, ref)
		}
	}
}

func (s *survey) addNamedIn(spec *corev1.PodSpec) {
	for _, secret := range spec.ImagePullSecrets {
		s.addCore("Secret", secret.Name)
	}
	for _, volume := range spec.Volumes {
		s.addVolume(volume)
	}
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		for _, from := range container.EnvFrom {
			if from.SecretRef != nil {
				s.addCore("Secret", from.SecretRef.Name)
			} else if from.ConfigMapRef != nil {
				s.addCore("ConfigMap", from.ConfigMapRef.Name)
			}
		}
		for _, variable := range container.Env {
			switch from := variable.ValueFrom; {
			case from == nil:
			case from.SecretKeyRef != nil:
				s.addCore("Secret", from.SecretKeyRef.Name)
			case from.ConfigMapKeyRef != nil:
				s.addCore("ConfigMap", from.ConfigMapKeyRef.Name)
			}
		}
	}
}

func (s *survey) addVolume(volume corev1.Volume) {
	switch {
	case volume.Secret != nil:
		s.addCore("Secret", volume.Secret.SecretName)
	case volume.ConfigMap != nil:
		s.addCore("ConfigMap", volume.ConfigMap.Name)
	case volume.PersistentVolumeClaim != nil:
		s.addCore("PersistentVolumeClaim", volume.PersistentVolumeClaim.ClaimName)
	case volume.CSI != nil && volume.CSI.NodePublishSecretRef != nil:
		s.addCore("Secret", volume.CSI.NodePublishSecretRef.Name)
	case volume.Projected != nil:
		for _, source := range volume.Projected.Sources {
			if source.Secret != nil {
				s.addCore("Secret", source.Secret.Name)
			} else if source.ConfigMap != nil {
				s.addCore("ConfigMap", source.ConfigMap.Name)
			}
		}
	}
}

// addOwners follows references upwards, because the collector takes a workload along with any object of that chain.
func (s *survey) addOwners(ctx context.Context) error {
	const most = 16
	catalog := s.policies().Catalog()
	for i := 0; i < len(s.references) && i < most; i++ { // The list grows.
		ref := s.references[i]
		found := slices.IndexFunc(catalog, func(entry config.CatalogEntry) bool {
			return entry.Resource.GroupKind() == link.KindOf(ref)
		})
		if found < 0 {
			continue
		}
		resource := catalog[found].Resource
		namespace := s.account.Namespace
		if !resource.Namespaced {
			namespace = ""
		}
		s.add(resource.GroupKind(), namespace, ref.Name)
		// An owner that cannot be read ends its chain, and must not keep the operator from being remembered.
		if owner, _ := s.memory.store.Live.Get(ctx, resource, namespace, ref.Name); owner != nil {
			s.references = append(s.references, owner.References...)
		}
	}
	return nil
}

func (s *survey) addServices(ctx context.Context) error {
	services := kube.SourceOf(s.clients.Kube.CoreV1().Services(s.account.Namespace), metav1.ListOptions{})
	_, err := services.Each(ctx, func(obj runtime.Object) error {
		service, _ := obj.(*corev1.Service)
		selector := labels.SelectorFromSet(service.Spec.Selector)
		selects := func(template *corev1.PodTemplateSpec) bool { return selector.Matches(labels.Set(template.Labels)) }
		if !selector.Empty() && slices.ContainsFunc(s.templates, selects) {
			s.addCore("Service", service.Name)
		}
		return nil
	})
	return err
}

// addLeases goes by the holder's identity, which leader election begins with the pod's name.
// A Lease that a stopping pod has given up stays a part.
func (s *survey) addLeases(ctx context.Context) error {
	known := s.memory.Get(s.account)
	leases := kube.SourceOf(s.clients.Kube.CoordinationV1().Leases(s.account.Namespace), metav1.ListOptions{})
	_, err := leases.Each(ctx, func(obj runtime.Object) error {
		lease, _ := obj.(*coordinationv1.Lease)
		key := object.Key{Kind: kube.Leases.GroupKind(), Namespace: lease.Namespace, Name: lease.Name}
		holder := lease.Spec.HolderIdentity
		holds := func(name string) bool { return holder != nil && strings.HasPrefix(*holder, name) }
		if slices.ContainsFunc(s.podNames, holds) || known != nil && slices.Contains(known.Parts, key) {
			s.add(key.Kind, key.Namespace, key.Name)
		}
		return nil
	})
	return err
}
