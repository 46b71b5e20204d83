package why

import (
	"cmp"
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/plugin/cli"
)

// mostQuoted is how many objects of each kind one answer quotes, since each costs a request.
const mostQuoted = 10

// messageFields are where in its status an operator without conditions says what is wrong.
var messageFields = []string{"error", "errorMessage", "failureMessage", "lastError", "message"}

// conditionsAndEvents reads what other controllers have said of the objects in one answer.
type conditionsAndEvents struct {
	*cli.Session
	// quoted counts the objects of each resource.
	quoted map[string]int
	// warnings are by object, and pvcUsers by PVC. Each is read for a whole namespace at once.
	warnings map[string]map[types.UID][]corev1.Event
	pvcUsers map[string]map[string][]v1alpha1.ObjectReference
}

func newConditionsAndEvents(s *cli.Session) *conditionsAndEvents {
	return &conditionsAndEvents{
		Session:  s,
		quoted:   map[string]int{},
		warnings: map[string]map[types.UID][]corev1.Event{},
		pvcUsers: map[string]map[string][]v1alpha1.ObjectReference{},
	}
}

// addTo fills in the words of a terminating object's controllers.
func (c *conditionsAndEvents) addTo(ctx context.Context, n *node) {
	if cli.Is(n.Meta, kube.PVCs) && n.HasFinalizer(cli.PVCProtection) {
		if c.pvcUsers[n.Namespace] == nil {
			c.pvcUsers[n.Namespace] = c.listPVCUsers(ctx, n.Namespace)
		}
		n.users = c.pvcUsers[n.Namespace][n.Name]
	}
	c.quoted[n.Resource.String()]++
	if c.quoted[n.Resource.String()] > mostQuoted {
		return
	}
	// Events about a cluster-scoped object are kept in the default namespace.
	namespace := cmp.Or(n.Namespace, metav1.NamespaceDefault)
	if c.warnings[namespace] == nil {
		c.warnings[namespace] = c.listWarnings(ctx, namespace)
	}
	n.warnings = c.warnings[namespace][n.UID]
	// A Secret has no status, and its data is none of this command's business.
	// The contents of a Namespace or a CRD tell more than its conditions.
	if !cli.Is(n.Meta, kube.Secrets) && !cli.IsContainer(n.Meta) {
		c.readContent(ctx, n)
	}
}

func (c *conditionsAndEvents) readContent(ctx context.Context, n *node) {
	whole, err := c.Clients.Whole(ctx, n.Meta)
	if err != nil {
		if !apierrors.IsNotFound(err) {
			c.NoteUnread("the conditions of "+n.Resource.String(), err)
		}
		n.warnings = nil // Without the content, nothing shows which of the object's values a warning repeats.
		return
	}
	n.conditions = cli.ConditionsOf(whole)
	for _, field := range messageFields {
		if text, _, _ := unstructured.NestedString(whole.Object, "status", field); text != "" {
			n.conditions = append(n.conditions, metav1.Condition{Type: field, Message: text})
		}
	}
	n.manifest.Content = whole.Object
	if p := c.Policies.KindIn(n.Resource.GroupKind(), n.Namespace); p != nil {
		n.manifest.Hidden = p.Redact
	}
}

// listWarnings leaves out Sexton's own Events, which the rest of the answer tells better.
func (c *conditionsAndEvents) listWarnings(ctx context.Context, namespace string) map[types.UID][]corev1.Event {
	byObject := map[types.UID][]corev1.Event{}
	warnings := metav1.ListOptions{FieldSelector: "type=" + corev1.EventTypeWarning}
	source := kube.SourceOf(c.Clients.Kube.CoreV1().Events(namespace), warnings)
	_, err := source.Each(ctx, func(obj runtime.Object) error {
		if event, ok := obj.(*corev1.Event); ok && !strings.HasPrefix(event.ReportingController, v1alpha1.Prefix) {
			byObject[event.InvolvedObject.UID] = append(byObject[event.InvolvedObject.UID], *event)
		}
		return nil
	})
	c.NoteUnread("events", err)
	return byObject
}

// listPVCUsers counts a pod as Kubernetes does: from when the pod has a node, and also after it has ended.
func (c *conditionsAndEvents) listPVCUsers(
	ctx context.Context, namespace string,
) map[string][]v1alpha1.ObjectReference {
	byPVC := map[string][]v1alpha1.ObjectReference{}
	source := kube.SourceOf(c.Clients.Kube.CoreV1().Pods(namespace), metav1.ListOptions{})
	_, err := source.Each(ctx, func(obj runtime.Object) error {
		pod, ok := obj.(*corev1.Pod)
		if !ok || pod.Spec.NodeName == "" {
			return nil
		}
		ref := v1alpha1.ObjectReference{
			APIVersion: "v1",
			Kind:       "Pod",
			Namespace:  namespace,
			Name:       pod.Name,
			UID:        pod.UID,
		}
		for _, volume := range pod.Spec.Volumes {
			if pvc := pvcOf(pod, volume); pvc != "" && !slices.Contains(byPVC[pvc], ref) {
				byPVC[pvc] = append(byPVC[pvc], ref)
			}
		}
		return nil
	})
	c.NoteUnread("pods", err)
	return byPVC
}

// pvcOf names the PVC behind a pod's volume. It is empty if there is none.
func pvcOf(pod *corev1.Pod, volume corev1.Volume) string {
	switch {
	case volume.PersistentVolumeClaim != nil:
		return volume.PersistentVolumeClaim.ClaimName
	case volume.Ephemeral != nil:
		return pod.Name + "-" + volume.Name
	}
	return ""
}
