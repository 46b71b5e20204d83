package cli

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/rights"
)

const rightsUnread = "whether Sexton has the rights that it needs"

// sextonsRights is what the API server has answered about Sexton's account.
type sextonsRights struct {
	// grantsItself is nil until it has been asked.
	grantsItself *bool
	// denied has an entry for each resource that was checked, with the verbs that Sexton lacks.
	denied map[schema.GroupKind][]string
	// singlyGranted has the dependents on which Sexton has all those verbs after all, by name or by namespace.
	singlyGranted sets.Set[types.UID]
	// err ends all checks, since a user who may not ask one question may ask none.
	err error
}

// CheckRights finds out which rights Sexton lacks on some resources, and will not grant itself. State has the answer.
func (s *Session) CheckRights(ctx context.Context, resources ...*object.Resource) {
	sexton := s.presence()
	known := (sexton == Present || sexton == Down) && s.controller.Account != config.Account{}
	if !known || s.rights.err != nil || len(resources) == 0 {
		return
	}
	s.rights.err = s.checkRights(ctx, resources)
	s.NoteUnread(rightsUnread, s.rights.err)
}

// CheckRightsFor is CheckRights for all that a deletion concerns.
func (s *Session) CheckRightsFor(ctx context.Context, forecast *deletion.Forecast) {
	resources := RequiredResources(forecast.Snapshot.Policy)
	for _, d := range forecast.Dependents {
		resources = append(resources, d.Resource)
	}
	if keepsVolume(forecast) {
		resources = append(resources, kube.Secrets)
	}
	s.CheckRights(ctx, resources...)
	for _, d := range forecast.Dependents {
		if s.controller.Mode == v1alpha1.ModeEnforce && s.grantedSingly(ctx, d.Meta) {
			s.rights.singlyGranted.Insert(d.UID)
		}
	}
}

// grantedSingly reports whether Sexton may use on one object the verbs that it lacks on the object's resource.
func (s *Session) grantedSingly(ctx context.Context, m *object.Meta) bool {
	denied := s.rights.denied[m.Resource.GroupKind()]
	if len(denied) == 0 || s.SextonLacks(m.Resource, ToWatch) {
		return false
	}
	sexton := operator.UserOf(s.controller.Account)
	return !slices.ContainsFunc(denied, func(verb string) bool {
		allowed, err := s.Clients.May(ctx, sexton, verb, m.Resource.GVR().GroupResource(), m.Namespace, m.Name)
		s.NoteUnread(rightsUnread, err)
		return !allowed
	})
}

func (s *Session) checkRights(ctx context.Context, resources []*object.Resource) error {
	if s.rights.grantsItself == nil {
		grants, err := s.sextonGrantsItself(ctx)
		if err != nil {
			return err
		}
		s.rights.grantsItself = &grants
	}
	var unchecked []*object.Resource
	for _, resource := range resources {
		if _, checked := s.rights.denied[resource.GroupKind()]; checked {
			continue
		}
		s.rights.denied[resource.GroupKind()] = nil
		if !*s.rights.grantsItself || !rights.Grantable(s.Policies, resource) {
			unchecked = append(unchecked, resource)
		}
	}

	denied := make([][]string, len(unchecked))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(Workers)
	for i, resource := range unchecked {
		group.Go(func() (err error) {
			denied[i], err = s.deniedVerbs(ctx, resource)
			return err
		})
	}
	err := group.Wait()
	for i, resource := range unchecked {
		s.rights.denied[resource.GroupKind()] = denied[i]
	}
	return err
}

// sextonGrantsItself reports whether Sexton fills its own role. A user who may not read that role goes by Sexton's
// right to fill it, which ships only along with the role.
func (s *Session) sextonGrantsItself(ctx context.Context) (bool, error) {
	_, err := s.Clients.Kube.RbacV1().ClusterRoles().Get(ctx, rights.RoleName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	sexton := operator.UserOf(s.controller.Account)
	return s.Clients.May(ctx, sexton, "escalate", rbacv1.Resource("clusterroles"), "", rights.RoleName)
}

func (s *Session) deniedVerbs(ctx context.Context, resource *object.Resource) (denied []string, err error) {
	for _, verb := range ToDelete {
		allowed, err := s.sextonMay(ctx, verb, resource, metav1.NamespaceAll)
		// Sexton lists and watches cluster-wide, but a RoleBinding in each namespace will do for the rest.
		if err == nil && !allowed && resource.Namespaced && verb != "list" && verb != "watch" {
			allowed, err = s.sextonMay(ctx, verb, resource, s.Policies.Enforcing()...)
		}
		if err != nil {
			return nil, err
		}
		if !allowed {
			denied = append(denied, verb)
		}
	}
	return denied, nil
}

// sextonMay reports whether Sexton may use a verb in each of some namespaces. It is false if there is none.
func (s *Session) sextonMay(
	ctx context.Context, verb string, resource *object.Resource, namespaces ...string,
) (bool, error) {
	sexton := operator.UserOf(s.controller.Account)
	for _, namespace := range namespaces {
		allowed, err := s.Clients.May(ctx, sexton, verb, resource.GVR().GroupResource(), namespace, "")
		if !allowed {
			return false, err
		}
	}
	return len(namespaces) > 0, nil
}

// UserMay asks the API server for one of the user's own rights.
func (s *Session) UserMay(ctx context.Context, right *authorizationv1.ResourceAttributes) (bool, error) {
	question := &authorizationv1.SelfSubjectAccessReview{}
	question.Spec.ResourceAttributes = right
	reviews := s.Clients.Kube.AuthorizationV1().SelfSubjectAccessReviews()
	answer, err := reviews.Create(ctx, question, metav1.CreateOptions{})
	if err != nil {
		return false, fmt.Errorf("asking for your rights: %w", err)
	}
	return answer.Status.Allowed, nil
}

// SextonLacks reports whether CheckRights has found that Sexton may not use one of some verbs on a resource.
func (s *Session) SextonLacks(resource *object.Resource, verbs []string) bool {
	wanted := func(verb string) bool { return slices.Contains(verbs, verb) }
	return slices.ContainsFunc(s.rights.denied[resource.GroupKind()], wanted)
}
