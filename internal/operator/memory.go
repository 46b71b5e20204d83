package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/store"
)

// Memory has the operators that Sexton remembers. Every replica reads it, and the leader's Learner writes it.
type Memory struct {
	store *store.Store
	known *store.Selection[*Known]

	mu        sync.Mutex
	listeners []func()
}

// NewMemory makes an empty Memory, which needs Run or Load.
func NewMemory(objects *store.Store) *Memory {
	m := &Memory{store: objects}
	read := func(lease metav1.Object) (*Known, bool) {
		k := knownIn(lease)
		return k, k != nil
	}
	source := leasesIn(objects.Live.Clients, objects.Policies().OwnNamespace())
	m.known = store.NewSelection(objects, source, read, indexValues, m.changed)
	return m
}

func leasesIn(clients *kube.Clients, home string) kube.Source {
	labelled := metav1.ListOptions{LabelSelector: v1alpha1.RememberedKey}
	return kube.SourceOf(clients.Objects(kube.Leases, home), labelled)
}

func knownIn(lease metav1.Object) *Known {
	return decode(lease.GetName(), lease.GetAnnotations()[v1alpha1.RememberedKey])
}

func indexValues(k *Known) (values []string) {
	for _, part := range k.Parts {
		values = append(values, part.String())
	}
	for _, duty := range k.Duties {
		values = append(values, duty.indexValue())
	}
	return values
}

func (d Duty) indexValue() string { return d.CRD + " " + d.Namespace + " " + d.Finalizer }

// Run keeps the Memory current until ctx ends.
func (m *Memory) Run(ctx context.Context) { m.known.Run(ctx, "operators") }

// Load reads the Memory once. A failure also becomes a part of each of a Finder's answers that it could change.
func (m *Memory) Load(ctx context.Context) error { return m.known.Load(ctx) }

// HasSynced reports whether the Leases have been read, or may not be.
func (m *Memory) HasSynced() bool {
	synced, err := m.known.State()
	return synced || apierrors.IsForbidden(err)
}

// OnChange adds a function that is called after every change. It must not block.
func (m *Memory) OnChange(changed func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.listeners = append(m.listeners, changed)
}

func (m *Memory) changed() {
	m.mu.Lock()
	listeners := m.listeners
	m.mu.Unlock()
	for _, changed := range listeners {
		changed()
	}
}

// All lists the operators, by account.
func (m *Memory) All() []*Known { return byAccount(m.known.All()) }

// Get returns the operator with an account, or nil.
func (m *Memory) Get(account config.Account) *Known { return m.known.Get(leaseName(account)) }

func (m *Memory) dutiesOf(account config.Account) []Duty {
	if k := m.Get(account); k != nil {
		return k.Duties
	}
	return nil
}

// WithPart lists the operators of which an object is a part.
func (m *Memory) WithPart(key object.Key) []*Known { return byAccount(m.known.ByIndex(key.String())) }

func byAccount(all []*Known) []*Known {
	slices.SortFunc(all, func(a, b *Known) int { return strings.Compare(a.Account.String(), b.Account.String()) })
	return all
}

// holders lists the operators that have exactly this duty.
func (m *Memory) holders(duty Duty) []*Known { return byAccount(m.known.ByIndex(duty.indexValue())) }

// covering lists the operators that have a duty, in its namespace or everywhere.
func (m *Memory) covering(duty Duty) []*Known {
	if duty.Namespace == "" {
		return m.holders(duty)
	}
	return append(m.holders(duty), m.holders(duty.everywhere())...)
}

// nearest lists the operators that have a duty in its namespace, or else those that have it everywhere.
func (m *Memory) nearest(duty Duty) []*Known {
	if local := m.holders(duty); len(local) > 0 {
		return local
	}
	return m.holders(duty.everywhere())
}

func dutyFor(owner *object.Meta, finalizer string) Duty {
	return Duty{CRD: owner.Resource.String(), Finalizer: finalizer, Namespace: owner.Namespace}
}

// AccountsOf lists the accounts that an owner waits for: those that are declared, those that were seen adding a
// finalizer and are no pipeline, and the remembered ones if there is none of those or all of those have gone.
func (m *Memory) AccountsOf(owner *object.Meta, p *config.Policy) []config.Account {
	var accounts []config.Account
	finalizers := config.OperatorFinalizers(owner)
	if config.TooManyFinalizers(owner) {
		// An operator adds its finalizer behind all those that the owner came with.
		for _, source := range link.FinalizerSources(owner) {
			if owner.HasFinalizer(source.Finalizer) {
				finalizers = append(finalizers, source.Finalizer)
			}
		}
	}
	for _, finalizer := range finalizers {
		present := false
		for _, c := range namedCandidates(owner, p, finalizer) {
			if c.Named {
				accounts = append(accounts, c.Account)
				k := m.Get(c.Account)
				present = present || k != nil && !k.Gone
			}
		}
		if !present {
			for _, k := range m.covering(dutyFor(owner, finalizer)) {
				accounts = append(accounts, k.Account)
			}
		}
	}
	return sortedAccounts(accounts)
}

// writesUnder gathers the writes to the cached owners that some duties concern.
// A namespace with an operator of its own has no say about one that serves all namespaces.
func (m *Memory) writesUnder(duties ...Duty) writes {
	written := writes{}
	for _, duty := range duties {
		p := m.store.Policies().Named(duty.CRD)
		if p == nil {
			continue
		}
		concerns := map[string]bool{duty.Namespace: true}
		m.store.Cache.OfKind(p.Resource.GroupKind(), func(owner *object.Meta) bool {
			if _, asked := concerns[owner.Namespace]; !asked && duty.Namespace == "" {
				concerns[owner.Namespace] = len(m.holders(dutyFor(owner, duty.Finalizer))) == 0
			}
			if concerns[owner.Namespace] {
				written.add(owner, duty.Finalizer)
			}
			return true
		})
	}
	return written
}

// lastingDuties lists the duties of an operator's that are still opted in, and that no successor has taken over.
func (m *Memory) lastingDuties(k *Known) []Duty {
	if k.Gone && !k.ran() {
		return nil // The absence of an account that never ran proves nothing.
	}
	policies := m.store.Policies()
	succeeds := func(other *Known) bool {
		return other.Account != k.Account && other.ran() && other.HasPods && !other.Gone
	}
	return slices.DeleteFunc(slices.Clone(k.Duties), func(duty Duty) bool {
		return !optedIn(policies, duty.CRD, duty.Namespace) || k.Gone && slices.ContainsFunc(m.covering(duty), succeeds)
	})
}

func optedIn(policies *config.Set, crd, namespace string) bool {
	p := policies.Named(crd)
	return p != nil && !p.Gone && !policies.Namespace(namespace).Gone && policies.Mode(p, namespace) > config.Off
}

// update reads an account's Lease live, and stores what change makes of it. An operator without duties is forgotten.
func (m *Memory) update(ctx context.Context, account config.Account, change func(Known) Known) error {
	leases := m.store.Live.Clients.Kube.CoordinationV1().Leases(m.store.Policies().OwnNamespace())
	lease, err := leases.Get(ctx, leaseName(account), metav1.GetOptions{})
	isNew := apierrors.IsNotFound(err)
	if isNew {
		lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: leaseName(account)}}
	} else if err != nil {
		return err
	}
	k := Known{Account: account}
	if stored := knownIn(lease); stored != nil {
		k = *stored
	}
	k = change(k)
	text, err := k.encode()
	unchanged := text == lease.Annotations[v1alpha1.RememberedKey] && lease.Labels[v1alpha1.RememberedKey] != ""
	if err != nil || unchanged || isNew && len(k.Duties) == 0 {
		return err
	}

	metav1.SetMetaDataLabel(&lease.ObjectMeta, v1alpha1.RememberedKey, "true")
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, v1alpha1.RememberedKey, text)
	switch {
	case isNew:
		_, err = leases.Create(ctx, lease, metav1.CreateOptions{FieldManager: v1alpha1.FieldManager})
	case len(k.Duties) == 0:
		asRead := metav1.NewRVDeletionPrecondition(lease.ResourceVersion)
		err = client.IgnoreNotFound(leases.Delete(ctx, lease.Name, *asRead))
	default:
		_, err = leases.Update(ctx, lease, metav1.UpdateOptions{FieldManager: v1alpha1.FieldManager})
	}
	return err
}

// Forget deletes all that Sexton, in the namespace home, remembers of operators.
func Forget(ctx context.Context, clients *kube.Clients, home string) error {
	var errs []error
	_, err := leasesIn(clients, home).Each(ctx, func(lease runtime.Object) error {
		err := clients.Objects(kube.Leases, home).Delete(ctx, kube.MetadataOf(lease).GetName(), metav1.DeleteOptions{})
		errs = append(errs, client.IgnoreNotFound(err))
		return nil
	})
	if err := errors.Join(append(errs, err)...); err != nil {
		return fmt.Errorf("forgetting the operators: %w", err)
	}
	return nil
}
