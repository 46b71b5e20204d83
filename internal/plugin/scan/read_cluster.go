package scan

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/leaks"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/record"
)

// A scanner goes through the objects once, and keeps of each only its name and what it points at.
type scanner struct {
	*cli.Session
	result *scanResult

	// mu guards the result and the fields below, while several requests are under way.
	mu    sync.Mutex
	known map[types.UID]objectName
	// dependents are the objects that have an owner reference or a link.
	dependents []dependent
	// kindsSeen has the kinds of which there is an object.
	kindsSeen map[schema.GroupKind]bool
	// hints has the objects that name an owner which does not collect their kind.
	hints map[types.UID]link.OwnerHint
	// ownerExists has the owners that were looked up by name.
	ownerExists map[object.Key]bool
}

// An objectName stands for an object, at a fifth of the size of its Meta.
type objectName struct {
	resource        *object.Resource
	namespace, name string
	created         int64
}

func nameOf(m *object.Meta) objectName {
	return objectName{resource: m.Resource, namespace: m.Namespace, name: m.Name, created: m.Created.Unix()}
}

// lookUp returns what was kept of an object, or nil if the object was not seen.
func (s *scanner) lookUp(uid types.UID) *object.Meta {
	n, seen := s.known[uid]
	if !seen {
		return nil
	}
	created := time.Unix(n.created, 0)
	return &object.Meta{Resource: n.resource, Namespace: n.namespace, Name: n.name, UID: uid, Created: created}
}

type dependent struct {
	uid        types.UID
	references []metav1.OwnerReference
	// links are those without a reference.
	links []link.Link
}

// read finds what is wrong in a namespace, or in the whole cluster if namespace is empty.
func read(
	ctx context.Context, session *cli.Session, namespace string, stuckAfter time.Duration, line *cli.Progress,
) (*scanResult, error) {
	result := &scanResult{namespace: namespace, stuckAfter: stuckAfter, wanted: map[types.UID]bool{}}
	s := &scanner{
		Session:     session,
		result:      result,
		known:       map[types.UID]objectName{},
		kindsSeen:   map[schema.GroupKind]bool{},
		hints:       map[types.UID]link.OwnerHint{},
		ownerExists: map[object.Key]bool{},
	}
	s.LoadNamespace(ctx, namespace)
	s.listAll(ctx, line)
	if namespace != "" {
		itself, err := s.Find(ctx, cli.Target{Type: kube.Namespaces.Plural, Name: namespace})
		if err == nil {
			s.visit(itself)
		} else if result.objects == 0 && !apierrors.IsForbidden(err) {
			return nil, err
		}
	}
	s.checkReferences(ctx)
	s.checkLinks(ctx)
	s.checkNotCovered(ctx)
	s.checkWebhooks(ctx)
	s.checkOperators(ctx)
	result.apis = s.UnavailableAPIs(ctx) // They concern every namespace.
	for _, p := range s.Policies.All() {
		if namespace == "" || s.kindsSeen[p.Resource.GroupKind()] {
			result.kinds = append(result.kinds, kindSettings{p, operator.Missing(ctx, s.Clients, p)})
		}
	}
	result.sort()
	result.ClusterState = s.State()
	return result, ctx.Err()
}

// resources lists what is scanned: the kinds that Sexton never collects, and those that it may.
func (s *scanner) resources() (resources []*object.Resource) {
	for _, listed := range s.Policies.Catalog() {
		if !config.Collectable(listed.Resource.GroupKind()) {
			resources = append(resources, listed.Resource)
		}
	}
	resources = append(resources, s.Policies.Sweepable()...)
	return slices.DeleteFunc(resources, func(r *object.Resource) bool {
		return s.result.namespace != "" && !r.Namespaced
	})
}

func (s *scanner) listAll(ctx context.Context, line *cli.Progress) {
	const workers = 4 // Each holds a page.
	resources := s.resources()
	listed := 0
	showProgress := func() {
		line.Showf("Scanning: %d objects, %d of %d resources", s.result.objects, listed, len(resources))
	}
	workqueue.ParallelizeUntil(ctx, workers, len(resources), func(i int) {
		resource := resources[i]
		err := s.Reader.Live.Each(ctx, resource, s.result.namespace, metav1.ListOptions{}, func(m *object.Meta) error {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.visit(m)
			showProgress()
			return nil
		})
		refusal := s.RefusalOf(ctx, err, &object.Meta{Resource: resource})
		if !apierrors.IsNotFound(err) { // Otherwise the resource's CRD has just gone.
			s.NoteUnread(resource.String(), err)
		}

		s.mu.Lock()
		defer s.mu.Unlock()
		if refusal != nil {
			s.result.unlisted = append(s.result.unlisted, refusal)
		}
		listed++
		showProgress()
	})
}

func (s *scanner) visit(m *object.Meta) {
	result := s.result
	result.objects++
	s.known[m.UID] = nameOf(m)
	s.kindsSeen[m.Resource.GroupKind()] = true

	withFinalizers := func() *object.Meta {
		kept := s.lookUp(m.UID)
		kept.Finalizers = m.Finalizers
		return kept
	}
	if m.Terminating() && s.Clock.Since(m.Deleted) > result.stuckAfter {
		result.stuck = append(result.stuck, withFinalizers())
	}
	if s.mayHaveStrayFinalizer(m) {
		result.held = append(result.held, withFinalizers())
	}

	links := slices.DeleteFunc(link.Of(m), func(l link.Link) bool {
		_, referenced := m.ReferenceTo(l.Owner)
		return referenced
	})
	owners := len(m.References) + len(links)
	if !m.Terminating() && owners > 0 {
		s.dependents = append(s.dependents, dependent{uid: m.UID, references: m.References, links: links})
	}
	_, keepMark := config.KeepMark(m)
	if keepMark || owners > 1 {
		result.wanted[m.UID] = true
	}
	if keepMark || m.Terminating() || len(m.References) > 0 {
		return
	}
	// Once the owner has gone, nothing tells a match of the rule from a stranger's object. Only a record does.
	for _, hint := range link.Uncovered(m, s.Policies) {
		if hint.Evidence != v1alpha1.EvidenceRule {
			s.hints[m.UID] = hint
		}
	}
}

// mayHaveStrayFinalizer leaves witnesses and needed objects to Sexton, unless Sexton is not installed.
func (s *scanner) mayHaveStrayFinalizer(m *object.Meta) bool {
	if s.SextonAbsent() {
		return m.HasFinalizer(v1alpha1.Finalizer) || m.HasFinalizer(v1alpha1.NeededFinalizer)
	}
	return m.HasFinalizer(v1alpha1.Finalizer) && !link.IsWitness(m)
}

func (s *scanner) checkReferences(ctx context.Context) {
	type discovered struct {
		resource *object.Resource
		err      error
	}
	served := map[metav1.TypeMeta]discovered{}
	unseen := map[object.Key][]reference{}
	for _, d := range s.dependents {
		from := s.lookUp(d.uid)
		for _, ref := range d.references {
			kind := metav1.TypeMeta{APIVersion: ref.APIVersion, Kind: ref.Kind}
			found, asked := served[kind]
			if !asked && ctx.Err() == nil {
				found.resource, found.err = s.ServedResource(ref.APIVersion, ref.Kind)
				served[kind] = found
				s.NoteUnread("references to "+ref.APIVersion, found.err)
			}
			r := reference{OwnerReference: ref, from: from, served: found.resource, owner: s.lookUp(ref.UID)}
			switch {
			case found.err != nil || r.fault() == "":
			case r.fault() == report.OwnerGone:
				key := object.Key{Kind: r.served.GroupKind(), Namespace: from.Namespace, Name: ref.Name}
				unseen[key] = append(unseen[key], r)
			default:
				s.result.references = append(s.result.references, r)
			}
		}
	}
	s.confirmOwnersGone(ctx, unseen)
}

// confirmOwnersGone reads each unseen owner, since the lists are not of one moment, and may not have reached it.
func (s *scanner) confirmOwnersGone(ctx context.Context, unseen map[object.Key][]reference) {
	keys := slices.Collect(maps.Keys(unseen))
	workqueue.ParallelizeUntil(ctx, cli.Workers, len(keys), func(i int) {
		references := unseen[keys[i]]
		resource := references[0].served
		owner, err := s.Get(ctx, resource, keys[i].Namespace, keys[i].Name)
		s.NoteUnread(resource.String(), err)

		s.mu.Lock()
		defer s.mu.Unlock()
		for _, r := range references {
			if err == nil && (owner == nil || owner.UID != r.UID) {
				s.result.references = append(s.result.references, r)
			}
		}
	})
}

// checkLinks lists the kind of an unseen owner again, and everywhere, because a link does not say where its owner is.
func (s *scanner) checkLinks(ctx context.Context) {
	listErrs := map[*config.Policy]error{}
	for _, d := range s.dependents {
		for _, l := range d.links {
			if _, seen := s.known[l.Owner]; seen {
				continue
			}
			p := s.Policies.KindByDigest(l.Kind)
			if p == nil {
				if s.Hidden.Definitions == nil {
					s.result.kindGone = append(s.result.kindGone, s.lookUp(d.uid))
				}
				continue
			}
			if _, listed := listErrs[p]; !listed {
				listErrs[p] = s.listOwners(ctx, p)
			}
			if _, seen := s.known[l.Owner]; !seen && listErrs[p] == nil {
				s.result.ownerGone = append(s.result.ownerGone, s.lookUp(d.uid))
			}
		}
	}
}

func (s *scanner) listOwners(ctx context.Context, p *config.Policy) error {
	err := s.Reader.Live.Each(ctx, p.Resource, metav1.NamespaceAll, metav1.ListOptions{}, func(m *object.Meta) error {
		s.known[m.UID] = nameOf(m)
		return nil
	})
	s.NoteUnread(p.Name()+" in all namespaces", err)
	return err
}

// checkNotCovered finds what has outlived its owner because the settings do not cover it: what the controller has
// put on record as such, what names an owner that has gone, and what only looks like a released owner's.
func (s *scanner) checkNotCovered(ctx context.Context) {
	result := s.result
	var released []*v1alpha1.Cleanup
	s.EachRecord(ctx, func(cleanup *v1alpha1.Cleanup) {
		if _, ownerLives := s.known[cleanup.Spec.Owner.UID]; ownerLives {
			return
		}
		if record.Unresolved(cleanup) && (result.namespace == "" || result.namespace == cleanup.Spec.Owner.Namespace) {
			released = append(released, cleanup)
		}
		for _, d := range cleanup.Status.Dependents {
			m := s.lookUp(d.UID)
			if m != nil && d.Reason == v1alpha1.ReasonNotCovered && !s.hasNamesake(ctx, cleanup) {
				delete(s.hints, d.UID)
				result.notCovered = append(result.notCovered, leftover{m, cleanup.Spec.Owner.Kind})
			}
		}
	})
	for uid, hint := range s.hints {
		if !s.exists(ctx, hint.Policy.Resource, hint.Owner) {
			result.notCovered = append(result.notCovered, leftover{s.lookUp(uid), hint.Owner.Kind.Kind})
		}
	}
	result.lookalikes = leaks.ReadLookalikes(ctx, s.Session, released)
}

// hasNamesake reports whether a new owner has the name of a record's, and so may be using what the old one left.
func (s *scanner) hasNamesake(ctx context.Context, cleanup *v1alpha1.Cleanup) bool {
	p := s.Policies.Named(cleanup.Spec.CRD)
	if p == nil {
		return false
	}
	owner := cleanup.Spec.Owner
	key := object.Key{Kind: p.Resource.GroupKind(), Namespace: owner.Namespace, Name: owner.Name}
	return s.exists(ctx, p.Resource, key)
}

// exists asks once for each owner. An owner that cannot be read is taken to exist.
func (s *scanner) exists(ctx context.Context, resource *object.Resource, key object.Key) bool {
	if _, asked := s.ownerExists[key]; !asked {
		owner, err := s.Get(ctx, resource, key.Namespace, key.Name)
		s.NoteUnread(resource.String(), err)
		s.ownerExists[key] = owner != nil || err != nil
	}
	return s.ownerExists[key]
}

// checkWebhooks finds the fail-closed webhooks that have no backend, and could concern the scanned objects.
func (s *scanner) checkWebhooks(ctx context.Context) {
	groups := sets.New("*")
	for kind := range s.kindsSeen {
		groups.Insert(kind.Group)
	}
	configurations, err := s.Clients.WebhookConfigurations(ctx)
	for _, configuration := range configurations {
		for _, hook := range configuration.Webhooks {
			if hook.FailurePolicy != nil && *hook.FailurePolicy == admissionv1.Ignore {
				continue
			}
			w, failure := s.Reader.Diagnoser.Webhook(ctx, configuration, hook)
			concerned := s.result.namespace == "" || groups.HasAny(w.Groups...)
			if failure != nil {
				err = failure
			} else if concerned && cli.MissingBackend(w) != "" {
				s.result.deadWebhooks = append(s.result.deadWebhooks, w)
			}
		}
	}
	s.NoteUnread("webhooks", err)
}
