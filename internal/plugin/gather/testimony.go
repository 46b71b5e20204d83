package gather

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
	"sexton.dev/sexton/internal/plugin/explain"
)

// mostHeard is how many objects of each kind one answer quotes, since each costs a request.
const mostHeard = 10

// testimony reads what others have said of the objects in one answer.
type testimony struct {
	heard map[string]int
	// warnings are by object, and users by claim. Each is read for a whole namespace at once.
	warnings map[string]map[types.UID][]corev1.Event
	users    map[string]map[string][]v1alpha1.ObjectReference
}

func newTestimony() testimony {
	return testimony{
		heard: map[string]int{}, warnings: map[string]map[types.UID][]corev1.Event{},
		users: map[string]map[string][]v1alpha1.ObjectReference{},
	}
}

// hear fills in the words of a terminating object's controllers.
func (t *tracer) hear(ctx context.Context, c *explain.Chain) {
	if is(c.Meta, kube.PVCs) && c.HasFinalizer(explain.ClaimProtection) {
		if t.users[c.Namespace] == nil {
			t.users[c.Namespace] = t.claimUsers(ctx, c.Namespace)
		}
		c.Users = t.users[c.Namespace][c.Name]
	}
	if t.heard[c.Resource.String()]++; t.heard[c.Resource.String()] > mostHeard {
		return
	}
	// Events about a cluster-scoped object are kept in the default namespace.
	home := cmp.Or(c.Namespace, metav1.NamespaceDefault)
	if t.warnings[home] == nil {
		t.warnings[home] = t.warningsIn(ctx, home)
	}
	c.Warnings = t.warnings[home][c.UID]
	// A Secret has no status, and its data is none of this command's business. The others' contents tell more.
	if !is(c.Meta, kube.Secrets) && !is(c.Meta, kube.Namespaces) && !is(c.Meta, kube.CRDs) {
		t.readContent(ctx, c)
	}
}

func (s *Session) readContent(ctx context.Context, c *explain.Chain) {
	whole, err := s.Clients.Whole(ctx, c.Meta)
	if err != nil {
		if !apierrors.IsNotFound(err) {
			s.miss("the conditions of "+c.Resource.String(), err)
		}
		c.Warnings = nil // Nothing shows what they repeat of the object.
		return
	}
	c.Conditions, c.Manifest.Content = conditionsOf(whole), whole.Object
	if p := s.policies.KindIn(c.Resource.GroupKind(), c.Namespace); p != nil {
		c.Manifest.Hidden = p.Redact
	}
}

func conditionsOf(whole *unstructured.Unstructured) (conditions []metav1.Condition) {
	// A custom resource's status may have any shape, so what is not text is passed over.
	entries, _, _ := unstructured.NestedSlice(whole.Object, "status", "conditions")
	for _, entry := range entries {
		fields, _ := entry.(map[string]any)
		text := func(key string) string {
			value, _ := fields[key].(string)
			return value
		}
		conditions = append(conditions, metav1.Condition{
			Type: text("type"), Status: metav1.ConditionStatus(text("status")), Reason: text("reason"), Message: text("message"),
		})
	}
	return conditions
}

// warningsIn leaves out Sexton's own, which the rest of the answer tells better.
func (s *Session) warningsIn(ctx context.Context, namespace string) map[types.UID][]corev1.Event {
	byObject := map[types.UID][]corev1.Event{}
	warnings := metav1.ListOptions{FieldSelector: "type=" + corev1.EventTypeWarning}
	_, err := kube.SourceOf(s.Clients.Kube.CoreV1().Events(namespace), warnings).Each(ctx, func(obj runtime.Object) error {
		if event, ok := obj.(*corev1.Event); ok && !strings.HasPrefix(event.ReportingController, v1alpha1.Prefix) {
			byObject[event.InvolvedObject.UID] = append(byObject[event.InvolvedObject.UID], *event)
		}
		return nil
	})
	s.miss("events", err)
	return byObject
}

// claimUsers counts a pod as Kubernetes does: from when it has a node, and also after it has ended.
func (s *Session) claimUsers(ctx context.Context, namespace string) map[string][]v1alpha1.ObjectReference {
	byClaim := map[string][]v1alpha1.ObjectReference{}
	_, err := kube.SourceOf(s.Clients.Kube.CoreV1().Pods(namespace), metav1.ListOptions{}).Each(ctx, func(obj runtime.Object) error {
		pod, ok := obj.(*corev1.Pod)
		if !ok || pod.Spec.NodeName == "" {
			return nil
		}
		user := v1alpha1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: namespace, Name: pod.Name, UID: pod.UID}
		for _, volume := range pod.Spec.Volumes {
			var claim string
			if volume.PersistentVolumeClaim != nil {
				claim = volume.PersistentVolumeClaim.ClaimName
			} else if volume.Ephemeral != nil {
				claim = pod.Name + "-" + volume.Name
			}
			if claim != "" && !slices.Contains(byClaim[claim], user) {
				byClaim[claim] = append(byClaim[claim], user)
			}
		}
		return nil
	})
	s.miss("pods", err)
	return byClaim
}
