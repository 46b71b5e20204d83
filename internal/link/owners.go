package link

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// Owner is a custom resource that some evidence points at.
type Owner struct {
	*object.Meta
	// Gone is true of an owner that Sexton saw being deleted. Its Deleted is always set.
	Gone bool
	// Went is when Sexton saw it go, if it did.
	Went time.Time
	// Orphaning is true if its deletion asked that the dependents stay.
	Orphaning bool
	// Settings are those under which Sexton saw it go, if it did.
	Settings *config.Set
	// Witnessed is true if only a witness tells of it, which anybody who may create a Lease can forge.
	Witnessed bool
}

// mayClaim reports whether a name is enough to tie an object to the owner. One that was restored is only there to
// be deleted, and whatever is older than it, or comes from a backup, may be just what its first deletion kept.
func (o Owner) mayClaim(m *object.Meta) bool {
	return o.RestoredFrom() == "" || !Marked(m) && (m.Created.IsZero() || m.Created.After(o.Created))
}

// Owners is what was found for an object's evidence. For a PersistentVolumeClaim
// that includes the StatefulSets that it may belong to instead.
type Owners []Owner

func (owners Owners) find(match func(Owner) bool) (Owner, bool) {
	if i := slices.IndexFunc(owners, match); i >= 0 {
		return owners[i], true
	}
	return Owner{}, false
}

func (owners Owners) withUID(uid types.UID) (Owner, bool) {
	return owners.find(func(o Owner) bool { return o.UID == uid })
}

// present finds the owner that has a key now.
func (owners Owners) present(key object.Digest) (Owner, bool) {
	return owners.find(func(o Owner) bool { return !o.Gone && o.Key().Digest() == key })
}

// Legal reports whether Kubernetes allows a reference from dependent to owner.
func Legal(dependent, owner *object.Meta) bool {
	return owner.Namespace == "" || owner.Namespace == dependent.Namespace
}

// Wellformed reports whether the garbage collector can follow a reference to its owner.
func Wellformed(ref metav1.OwnerReference, owner *object.Meta, p *config.Policy) bool {
	return ref.Kind == owner.Resource.Kind && ref.Name == owner.Name &&
		slices.ContainsFunc(p.Served, func(version string) bool { return ref.APIVersion == owner.Resource.Group+"/"+version })
}

// madeByOperator judges the creator of an object that admission did not see:
// it must be no older than the owner, and by the field manager that writes the
// owner's status or finalizer. A part of it is not enough: an operator may
// edit a user's object, and Kubernetes binds a user's claim.
// Nor is a name that other programs write under too.
func madeByOperator(m, owner *object.Meta) bool {
	return madeBy(m, owner, slices.DeleteFunc(OperatorManagers(owner), config.SharedManager))
}

// LooksMadeByOperator reports whether the operator created an object, if no other program shares its field manager's name.
func LooksMadeByOperator(m, owner *object.Meta) bool {
	return madeBy(m, owner, OperatorManagers(owner))
}

func madeBy(m, owner *object.Meta, operators []string) bool {
	if m.Created.Before(owner.Created) {
		return false
	}
	// made is true if the operator wrote, and untouched if all its writes date from the creation.
	made, untouched := false, true
	var others []object.Manager
	for _, manager := range m.Managers {
		switch {
		case manager.Status && !manager.Content, manager.Name == v1alpha1.FieldManager:
		case slices.Contains(operators, manager.Name) || config.CreatesForOperator(manager.Name, m.Resource.GroupKind()):
			made, untouched = true, untouched && !manager.Wrote.After(m.Created)
		default:
			others = append(others, manager)
		}
	}
	// Whoever wrote only metadata may still have created the object, unless the operator came first.
	return made && !slices.ContainsFunc(others, func(other object.Manager) bool {
		return other.Content || !untouched || !other.Wrote.After(m.Created)
	})
}

// OperatorManagers lists the field managers that stand for an owner's operator.
func OperatorManagers(owner *object.Meta) []string {
	writers := 0
	for _, manager := range owner.Managers {
		if manager.Content {
			writers++
		}
	}
	var names []string
	for _, manager := range owner.Managers {
		// A finalizer that came with the spec is the user's.
		author := manager.Content && writers == 1
		if config.OperatorManager(manager.Name) && (manager.Status || (len(manager.Finalizers) > 0 && !author)) {
			names = append(names, manager.Name)
		}
	}
	return names
}

// restored reports whether a link cannot be what it says. One made after the
// deletion began is Late, so a younger object with any other came from a backup.
func restored(m *object.Meta, l Link, owner Owner) bool {
	const inFlight = time.Second
	return l.Form == Pending || (l.Form == ByLabel && owner.Terminating() && m.Created.After(owner.Deleted.Add(inFlight)))
}

// carriedIn reports whether an object came with its link labels, as from a
// backup. Otherwise Sexton wrote them, and a missing reference was taken away.
func carriedIn(m *object.Meta) bool {
	_, byVelero := m.Labels.Get(config.VeleroRestoreLabel)
	return byVelero || slices.ContainsFunc(m.Managers, func(manager object.Manager) bool {
		return manager.LinkLabel && manager.Name != v1alpha1.FieldManager
	})
}
