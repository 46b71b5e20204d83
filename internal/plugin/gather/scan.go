package gather

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/plugin/explain"
	"sexton.dev/sexton/internal/plugin/report"
)

// ScanOptions shape a scan.
type ScanOptions struct {
	AllNamespaces bool
	StuckAfter    time.Duration
	// Progress is told, by one goroutine at a time, how far the scan has come.
	Progress func(objects, listed, resources int)
}

// A scanner goes through the objects once, and keeps of each only its name and what it points at.
type scanner struct {
	*Session
	census explain.Census

	mu    sync.Mutex
	known map[types.UID]name
	// pointing have an owner reference or a link.
	pointing []pointer
	// inhabited has the kinds of which an object was seen.
	inhabited map[schema.GroupKind]bool
	// uncovered name an owner that does not collect their kind. present has the owners that were looked up.
	uncovered map[types.UID]link.OwnerHint
	present   map[object.Key]bool
}

// name is an object's, at a fifth of the size of its Meta.
type name struct {
	resource        *object.Resource
	namespace, name string
	created         int64
}

func nameOf(m *object.Meta) name { return name{m.Resource, m.Namespace, m.Name, m.Created.Unix()} }

func (n name) meta(uid types.UID) *object.Meta {
	return &object.Meta{Resource: n.resource, Namespace: n.namespace, Name: n.name, UID: uid, Created: time.Unix(n.created, 0)}
}

type pointer struct {
	uid        types.UID
	references []metav1.OwnerReference
	// links are those without a reference.
	links []link.Link
}

// Scan gathers what is wrong in the user's namespace, or in the whole cluster.
func (s *Session) Scan(ctx context.Context, options ScanOptions) (*explain.Census, error) {
	sc := &scanner{
		Session: s, known: map[types.UID]name{}, inhabited: map[schema.GroupKind]bool{},
		uncovered: map[types.UID]link.OwnerHint{}, present: map[object.Key]bool{},
	}
	c := &sc.census
	c.StuckAfter, c.Wanted = options.StuckAfter, map[types.UID]bool{}
	if !options.AllNamespaces {
		c.Namespace = s.namespace
		s.knowNamespace(ctx, c.Namespace)
	}
	sc.list(ctx, options.Progress)
	if c.Namespace != "" {
		namespace, err := s.find(ctx, Target{Type: kube.Namespaces.Plural, Name: c.Namespace})
		if err == nil {
			sc.visit(namespace)
		} else if c.Objects == 0 && !apierrors.IsForbidden(err) {
			return nil, err
		}
	}
	sc.checkReferences(ctx)
	sc.checkLinks(ctx)
	sc.checkUncovered(ctx)
	sc.checkAPIs(ctx)
	for _, p := range s.policies.All() {
		if c.Namespace == "" || sc.inhabited[p.Resource.GroupKind()] {
			c.Kinds = append(c.Kinds, explain.KindSettings{Policy: p, AllWarnings: operator.Warnings(ctx, s.Clients, p)})
		}
	}
	slices.SortStableFunc(c.References, func(a, b explain.Reference) int { return compare(a.From, b.From) })
	c.Stuck, c.Held, c.Unowned, c.Unkinded = sorted(c.Stuck), sorted(c.Held), sorted(c.Unowned), sorted(c.Unkinded)
	c.Background = s.Background()
	return c, ctx.Err()
}

func (sc *scanner) list(ctx context.Context, progress func(objects, listed, resources int)) {
	var resources []*object.Resource
	for _, listed := range sc.policies.Catalog() {
		if r := listed.Resource; !config.Collectable(r.GroupKind()) {
			resources = append(resources, r)
		}
	}
	resources = slices.DeleteFunc(append(resources, sc.policies.Sweepable()...), func(r *object.Resource) bool {
		return sc.census.Namespace != "" && !r.Namespaced
	})
	listed := 0
	var group errgroup.Group
	group.SetLimit(4) // Each holds a page.
	for _, resource := range resources {
		group.Go(func() error {
			err := sc.Reader.Live.Each(ctx, resource, sc.census.Namespace, metav1.ListOptions{}, func(m *object.Meta) error {
				sc.mu.Lock()
				defer sc.mu.Unlock()
				sc.visit(m)
				progress(sc.census.Objects, listed, len(resources))
				return nil
			})
			refusal := sc.refusal(ctx, err, &object.Meta{Resource: resource})
			if !apierrors.IsNotFound(err) { // Its CRD has just gone.
				sc.miss(resource.String(), err)
			}
			sc.mu.Lock()
			defer sc.mu.Unlock()
			if listed++; refusal != nil {
				sc.census.Unlisted = append(sc.census.Unlisted, refusal)
			}
			progress(sc.census.Objects, listed, len(resources))
			return nil
		})
	}
	_ = group.Wait() // Each error is a part of the answer.
}

func (sc *scanner) visit(m *object.Meta) {
	c, n := &sc.census, nameOf(m)
	c.Objects++
	sc.known[m.UID], sc.inhabited[m.Resource.GroupKind()] = n, true
	keep := func(list *[]*object.Meta) {
		kept := n.meta(m.UID)
		kept.Finalizers = m.Finalizers
		*list = append(*list, kept)
	}
	if m.Terminating() && sc.Clock.Since(m.Deleted) > c.StuckAfter {
		keep(&c.Stuck)
	}
	if m.HasFinalizer(v1alpha1.Finalizer) && (!link.IsWitness(m) || sc.absent()) || m.HasFinalizer(v1alpha1.NeededFinalizer) && sc.absent() {
		keep(&c.Held)
	}
	links := slices.DeleteFunc(link.Of(m), func(l link.Link) bool {
		_, referenced := m.ReferenceTo(l.Owner)
		return referenced
	})
	if !m.Terminating() && len(m.References)+len(links) > 0 {
		sc.pointing = append(sc.pointing, pointer{m.UID, m.References, links})
	}
	if _, kept := config.KeepMark(m); kept || len(m.References)+len(links) > 1 {
		c.Wanted[m.UID] = true
	}
	sc.noteClaims(m)
}

func (sc *scanner) checkReferences(ctx context.Context) {
	type discovery struct {
		resource *object.Resource
		err      error
	}
	served := map[metav1.TypeMeta]discovery{}
	// The lists are not of one moment, and may not have reached the owner, so its absence is confirmed.
	unseen := map[object.Key][]explain.Reference{}
	for _, p := range sc.pointing {
		from := sc.known[p.uid].meta(p.uid)
		for _, ref := range p.references {
			kind := metav1.TypeMeta{APIVersion: ref.APIVersion, Kind: ref.Kind}
			d, asked := served[kind]
			if !asked && ctx.Err() == nil {
				d.resource, d.err = sc.served(ref.APIVersion, ref.Kind)
				served[kind] = d
				sc.miss("references to "+ref.APIVersion, d.err)
			}
			r := explain.Reference{OwnerReference: ref, From: from, Served: d.resource}
			if owner, seen := sc.known[ref.UID]; seen {
				r.Owner = owner.meta(ref.UID)
			}
			switch {
			case d.err != nil || r.Fault() == "":
			case r.Fault() == report.OwnerGone:
				key := object.Key{Kind: r.Served.GroupKind(), Namespace: from.Namespace, Name: ref.Name}
				unseen[key] = append(unseen[key], r)
			default:
				sc.census.References = append(sc.census.References, r)
			}
		}
	}
	sc.confirmAbsence(ctx, unseen)
}

func (sc *scanner) confirmAbsence(ctx context.Context, unseen map[object.Key][]explain.Reference) {
	var group errgroup.Group
	group.SetLimit(8)
	for key, references := range unseen {
		group.Go(func() error {
			resource := references[0].Served
			owner, err := sc.get(ctx, resource, key.Namespace, key.Name)
			sc.miss(resource.String(), err)
			sc.mu.Lock()
			defer sc.mu.Unlock()
			for _, r := range references {
				if err == nil && (owner == nil || owner.UID != r.UID) {
					sc.census.References = append(sc.census.References, r)
				}
			}
			return nil
		})
	}
	_ = group.Wait() // Each error is a part of the answer.
}

// checkLinks lists the kind of an unseen owner again, and everywhere, because a link does not say where its owner is.
func (sc *scanner) checkLinks(ctx context.Context) {
	failures := map[*config.Policy]error{}
	for _, pointer := range sc.pointing {
		for _, l := range pointer.links {
			if _, seen := sc.known[l.Owner]; seen {
				continue
			}
			from, p := sc.known[pointer.uid].meta(pointer.uid), sc.policies.Digested(l.Kind)
			if p == nil {
				if sc.hidden.Definitions == nil {
					sc.census.Unkinded = append(sc.census.Unkinded, from)
				}
				continue
			}
			if _, listed := failures[p]; !listed {
				failures[p] = sc.Reader.Live.Each(ctx, p.Resource, "", metav1.ListOptions{}, func(m *object.Meta) error {
					sc.known[m.UID] = nameOf(m)
					return nil
				})
				sc.miss(p.Name()+" in all namespaces", failures[p])
			}
			if _, seen := sc.known[l.Owner]; !seen && failures[p] == nil {
				sc.census.Unowned = append(sc.census.Unowned, from)
			}
		}
	}
}

// checkAPIs looks at the webhooks that could concern the objects, and at the APIServices, which concern every namespace.
func (sc *scanner) checkAPIs(ctx context.Context) {
	groups := map[string]bool{"*": true}
	for kind := range sc.inhabited {
		groups[kind.Group] = true
	}
	webhooks, err := sc.deadWebhooks(ctx)
	sc.miss("webhooks", err)
	for _, w := range webhooks {
		if sc.census.Namespace == "" || slices.ContainsFunc(w.Groups, func(group string) bool { return groups[group] }) {
			sc.census.Webhooks = append(sc.census.Webhooks, explain.DeadWebhook{Webhook: w, Fix: bypass.WebhookFix(w)})
		}
	}
	sc.census.APIs = sc.unavailableAPIs(ctx)
}
