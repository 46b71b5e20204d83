package pause

import (
	"context"
	"errors"
	"fmt"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/protect"
)

// A reader finds what the arguments stand for, and plans the change.
type reader struct {
	*cli.Session
	change
}

func (r *reader) readAll() error {
	policies := r.Policies
	records := policies.Named(config.RecordCRD)
	switch {
	case records == nil:
		return errors.New("the Cleanup CRD is not installed, so no Sexton runs here")
	case r.Hidden.Definitions != nil:
		return fmt.Errorf("%w; -n NAMESPACE needs fewer rights", r.Hidden.Definitions)
	}
	r.include("everything", "--all")
	r.markContainer(kube.CRDOf(records), policies.AllPaused())
	return nil
}

func (r *reader) readTargets(ctx context.Context, args []string, inNamespace bool) error {
	// TYPE NAME is one owner, unless the second word is an API group or a CRD too.
	if target, err := cli.ParseTarget(args); err == nil && len(args) == 2 {
		if _, err := r.KindsNamed(args[1:]); err != nil || inNamespace {
			args = []string{target.Type + "/" + target.Name}
		}
	}
	for _, arg := range args {
		var err error
		switch typed, name, isObject := strings.Cut(arg, "/"); {
		case isObject && r.Names(typed, kube.Namespaces):
			err = r.readNamespace(ctx, name)
		case isObject && !r.Names(typed, kube.CRDs):
			err = r.readOwner(ctx, cli.Target{Type: typed, Name: name})
		case inNamespace:
			err = fmt.Errorf("%.100q is not an owner's TYPE/NAME, "+
				"and a pause of whole kinds holds in every namespace. Leave out either it or -n", arg)
		default:
			err = r.readKinds(ctx, arg)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) readKinds(ctx context.Context, target string) error {
	if r.Hidden.Definitions != nil {
		return fmt.Errorf("%w; -n NAMESPACE needs fewer rights", r.Hidden.Definitions)
	}
	r.include(target, target)
	if resource, builtIn := r.BuiltInResource(target); builtIn {
		if r.pausing {
			r.notes = append(r.notes, "A built-in kind has no CRD to mark. "+
				"So the pause covers those that are being deleted now. To cover later ones too, pass --all instead.")
		}
		return r.Reader.Live.Each(ctx, resource, "", metav1.ListOptions{}, func(m *object.Meta) error {
			if r.Policies.IsBuiltIn(m) {
				r.markOwner(m, link.Witness{}, paused)
			}
			return nil
		})
	}
	kinds, err := r.KindsNamed([]string{target})
	if err != nil {
		return err
	}
	for _, p := range kinds {
		r.markContainer(kube.CRDOf(p), config.AsksForPause(p.Annotations))
	}
	return nil
}

func (r *reader) readOwner(ctx context.Context, target cli.Target) error {
	owner, err := r.Find(ctx, target)
	if err != nil {
		return err
	}
	witness, err := r.Reader.Witness(ctx, owner, kube.Live)
	if err != nil && !apierrors.IsForbidden(err) {
		return err
	}
	r.LoadNamespace(ctx, owner.Namespace)
	r.include(owner.String(), owner.Resource.String()+"/"+owner.Name)
	if owner.Namespace != "" && len(r.owners) == 0 {
		r.args = append(r.args, "-n", owner.Namespace)
	}
	r.owners = append(r.owners, owner)
	r.markOwner(owner, witness, paused)
	return nil
}

// readNamespace plans the mark on a Namespace. Whoever has rights only inside it marks each owner instead.
func (r *reader) readNamespace(ctx context.Context, name string) error {
	if !object.ValidNamespace(name) {
		return fmt.Errorf("%.100q is not the name of a namespace", name)
	}
	r.LoadNamespace(ctx, name)
	namespace := r.Policies.Namespace(name)
	if namespace.Gone {
		return fmt.Errorf("namespace %s does not exist", name)
	}
	r.include("namespace "+name, "namespace/"+name)
	mayMark, err := r.UserMay(ctx, &authorizationv1.ResourceAttributes{
		Verb:      "patch",
		Resource:  kube.Namespaces.Plural,
		Namespace: name,
		Name:      name,
	})
	if err != nil {
		return err
	}
	if mayMark {
		r.markContainer(protect.Identify(namespace), namespace.Paused)
	}
	if mayMark && r.pausing {
		return nil
	}
	if r.pausing {
		r.notes = append(r.notes, "You may not annotate the Namespace itself. "+
			"So the pause covers each custom resource that is in it now and has a finalizer, and no later one.")
	}
	return r.readOwnersIn(ctx, name)
}

func (r *reader) readOwnersIn(ctx context.Context, namespace string) error {
	leases, err := r.Reader.Cache.FillWitnesses(ctx, namespace)
	if !apierrors.IsForbidden(err) {
		r.NoteUnread(kube.Leases.String(), err)
	}
	witnesses := map[types.UID]*object.Meta{}
	for _, lease := range leases {
		witnesses[link.Witnessed(lease)] = lease
	}
	for _, p := range r.Policies.All() {
		// Without the CRDs, nothing shows which kinds are opted in.
		mayBeOptedIn := p.Mode > config.Off || r.SettingsErr != nil
		if !mayBeOptedIn || !p.Resource.Namespaced {
			continue
		}
		err := r.Reader.Live.Each(ctx, p.Resource, namespace, metav1.ListOptions{}, func(m *object.Meta) error {
			if len(m.Finalizers) > 0 || !r.pausing {
				r.markOwner(m, link.Witness{Meta: witnesses[m.UID]}, withNamespace)
			}
			return nil
		})
		if !apierrors.IsNotFound(err) {
			r.NoteUnread(p.Name(), err)
		}
	}
	return ctx.Err()
}
