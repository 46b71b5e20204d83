package operator

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// Known is an operator that Sexton remembers: one Lease in Sexton's namespace for each account.
// It is shared between goroutines, so nothing changes it once it is made.
type Known struct {
	Account config.Account `json:"-"`
	Duties  []Duty         `json:"duties"`
	// Parts are its workloads and the objects that own them, the Secrets, ConfigMaps and PVCs that its pods name,
	// the Services that select it, its Leases, and the roles that are bound to it in its namespace or cluster-wide.
	Parts []object.Key `json:"-"`

	// HasPods is true if it had a pod at the last look, and Gone if it had no workload either, or no account.
	HasPods bool `json:"hasPods,omitempty"`
	Gone    bool `json:"gone,omitempty"`
	// RanUntil is the latest time at which it can be taken to have run. It is zero until a pod is seen ready.
	RanUntil time.Time `json:"ranUntil,omitzero"`
	// Managers are the field managers that wrote its owners' status or finalizer while it ran.
	Managers []string `json:"managers,omitempty"`
	// OtherWriter is a field manager that did so after its pods had gone. The note outlasts the owner that showed it.
	OtherWriter string `json:"otherWriter,omitempty"`
}

// A Duty is to remove a finalizer from the owners of a kind.
type Duty struct {
	CRD       string `json:"crd"`
	Finalizer string `json:"finalizer"`
	// Namespace is empty for all.
	Namespace string `json:"namespace,omitempty"`
}

// These keep a Known within the 256 KiB that an object's annotations may take.
const (
	maxDuties   = 256
	maxParts    = 128
	maxManagers = 64
)

// stopMargin is how long an operator may be taken to have run on, after the last sign of it.
// That is longer than the wait between two looks at an operator that is stopping.
const stopMargin = LongestBackoff + 5*time.Second

func (d Duty) everywhere() Duty { return Duty{CRD: d.CRD, Finalizer: d.Finalizer} }

func (k *Known) covers(duty Duty) bool {
	return slices.Contains(k.Duties, duty) || slices.Contains(k.Duties, duty.everywhere())
}

func (k *Known) ran() bool { return !k.RanUntil.IsZero() }

// withDuty is the operator with one more duty, which may take in some that it had.
func (k Known) withDuty(duty Duty) Known {
	if k.covers(duty) {
		return k
	}
	k.Duties = slices.DeleteFunc(slices.Clone(k.Duties), func(d Duty) bool { return d.everywhere() == duty })
	if len(k.Duties) < maxDuties {
		k.Duties = append(k.Duties, duty)
	}
	return k
}

// An installation is what one look found of an account.
type installation struct {
	// at is when the look began, and podsRead when it had read the pods. On a busy server they are seconds apart.
	at, podsRead time.Time
	exists       bool
	// deployed is true if it has a workload whose pods keep running, and pods has only such pods.
	deployed bool
	pods     []Pod
	// parts has all but its roles.
	parts []object.Key
	// newest is when its latest workload or pod was made.
	newest time.Time
	// replicas is true if a pod belongs to a workload, and so will follow that.
	replicas bool
}

func (in installation) present() bool { return in.exists && (in.deployed || len(in.pods) > 0) }

// settleTime is how long a new pod may take to acquire its Lease.
const settleTime = 30 * time.Second

// nextLook is the wait for a change that is under way, and that no watch will show. Zero means that there is none.
func (in installation) nextLook(now time.Time) time.Duration {
	stopping := slices.ContainsFunc(in.pods, func(p Pod) bool { return p.stopping(now) })
	uncollected := in.replicas && !in.deployed && slices.ContainsFunc(in.pods, func(p Pod) bool {
		return p.StopsBy.IsZero()
	})
	switch settled := in.newest.Add(settleTime); {
	case stopping || uncollected:
		return time.Second
	case in.at.Before(settled):
		return min(max(settled.Sub(now), time.Second), settleTime)
	}
	return 0
}

// after is the operator after a look. changed is when a watch last showed a change to one of its workloads.
// Without one, its pods may have gone at any time since the look before, and a later write may be anybody's.
func (k Known) after(in installation, roles []object.Key, written writes, changed time.Time) Known {
	ready := slices.ContainsFunc(in.pods, func(p Pod) bool { return p.Ready })
	switch {
	case ready, k.ran() && len(in.pods) > 0:
		k.RanUntil = in.at
	case k.ran() && k.HasPods:
		k.RanUntil = slices.MinFunc([]time.Time{k.latestRun(changed), in.podsRead}, time.Time.Compare)
	}
	k.RanUntil = k.RanUntil.UTC().Truncate(time.Second)
	k.HasPods = len(in.pods) > 0
	k.Gone = !in.present()
	parts := slices.Concat(in.parts, roles)
	k.Parts = parts[:min(len(parts), maxParts)]

	if ready {
		k.OtherWriter = ""
		k.Managers = slices.Clone(k.Managers)
		for _, manager := range slices.Sorted(maps.Keys(written)) {
			isNew := !written[manager].After(in.at) && !slices.Contains(k.Managers, manager)
			if isNew && len(k.Managers) < maxManagers {
				k.Managers = append(k.Managers, manager)
			}
		}
	} else if k.ran() && !k.HasPods {
		k.OtherWriter = k.otherWriter(written)
	}
	return k
}

// latestRun is how long the operator can be taken to have run, going by the last look and the last watch event.
func (k *Known) latestRun(changed time.Time) time.Time {
	return slices.MaxFunc([]time.Time{k.RanUntil, changed}, time.Time.Compare).Add(stopMargin)
}

// stoppedUnseen reports whether a look has found the operator's pods gone, with no recent sign of when they went.
func (k *Known) stoppedUnseen(in installation, changed time.Time) bool {
	return k.ran() && k.HasPods && len(in.pods) == 0 && k.latestRun(changed).Before(in.podsRead)
}

// upTo is the operator with RanUntil set to now, if one of the candidates shows that it still has a pod.
// Sexton does not watch pods, so the last look may be an hour old when one begins to crash.
func (k Known) upTo(now time.Time, candidates []Candidate) *Known {
	if slices.ContainsFunc(candidates, func(c Candidate) bool { return c.Account == k.Account && len(c.Pods) > 0 }) {
		k.RanUntil = now
	}
	return &k
}

// writes has the time of each field manager's latest write to owners' status, or to a finalizer of theirs.
type writes map[string]time.Time

// add leaves out a finalizer that came from a person's tool, and the status that
// `kubectl sexton restore` has put back. Neither shows anything of an operator.
func (w writes) add(owner *object.Meta, finalizer string) {
	for _, manager := range owner.Managers {
		wroteFinalizer := slices.Contains(manager.Finalizers, finalizer) && config.OperatorManager(manager.Name)
		wroteStatus := manager.Status && manager.Name != v1alpha1.FieldManager
		name := cmp.Or(manager.Name, "unknown")
		if (wroteStatus || wroteFinalizer) && !manager.Wrote.Before(w[name]) {
			w[name] = manager.Wrote
		}
	}
}

// otherWriter names a field manager whose write cannot have been this operator's, or is empty.
func (k *Known) otherWriter(written writes) string {
	other := k.OtherWriter
	for manager, at := range written {
		isOther := at.After(k.RanUntil) || !slices.Contains(k.Managers, manager)
		if isOther && (other == "" || manager < other) {
			other = manager
		}
	}
	return other
}

// doubt says why an owner that names no operator may be waiting for another than this one, or is empty.
// addedElsewhere is true if the account was seen adding the finalizer to another owner.
func (k *Known) doubt(
	owner *object.Meta, finalizer string, written writes, addedElsewhere bool, candidates []Candidate,
) string {
	own := writes{}
	own.add(owner, finalizer)
	other := cmp.Or(k.otherWriter(own), k.otherWriter(written))
	servesOthers := slices.ContainsFunc(candidates, func(c Candidate) bool {
		return c.Account == k.Account && len(c.Pods) > 0 && !c.MayUpdate
	})
	switch {
	case other != "":
		return fmt.Sprintf("ServiceAccount %s was its operator, but %q has written to the kind's objects since, "+
			"so the operator may be back under another account", k.Account, other)
	case servesOthers:
		return fmt.Sprintf("ServiceAccount %s was its operator, but may no longer update the owner", k.Account)
	case !addedElsewhere && contested(owner, finalizer):
		return fmt.Sprintf("the finalizer came from %q, which may be another program than ServiceAccount %s",
			owner.ManagerOf(finalizer), k.Account)
	}
	return ""
}

// contested reports whether one program added a finalizer, and another looks after the owner or has a finalizer too.
// A role then does not tell whose finalizer it is.
func contested(owner *object.Meta, finalizer string) bool {
	isProgram := func(m object.Manager) bool { return config.OperatorManager(m.Name) && !m.Content }
	i := slices.IndexFunc(owner.Managers, func(m object.Manager) bool {
		return isProgram(m) && slices.Contains(m.Finalizers, finalizer)
	})
	if i < 0 {
		return false
	}
	others := false
	for _, m := range owner.Managers {
		if m.Name != owner.Managers[i].Name {
			others = others || config.OperatorManager(m.Name) && m.Status || isProgram(m) && len(m.Finalizers) > 0
		} else if m.Status {
			return false
		}
	}
	return others
}

// storedKnown is the JSON on a Lease.
type storedKnown struct {
	// Account is NAMESPACE/NAME.
	Account string `json:"account"`
	Known
	// Parts have the form of the sexton.dev/owner annotation.
	Parts []string `json:"parts,omitempty"`
}

func leaseName(account config.Account) string {
	return fmt.Sprintf("sexton-operator-%016x", uint64(object.DigestOf(account.Namespace, account.Name)))
}

func (k Known) encode() (string, error) {
	stored := storedKnown{Account: k.Account.String(), Known: k}
	for _, part := range k.Parts {
		stored.Parts = append(stored.Parts, part.String())
	}
	text, err := json.Marshal(stored)
	return string(text), err
}

// decode returns nil for a text that cannot be read, or that is on another account's Lease.
func decode(lease, text string) *Known {
	var stored storedKnown
	if json.Unmarshal([]byte(text), &stored) != nil {
		return nil
	}
	account, err := config.ParseAccount(stored.Account)
	if err != nil || leaseName(account) != lease {
		return nil
	}
	k := stored.Known
	k.Account = account
	for _, part := range stored.Parts {
		kind, path, _ := strings.Cut(part, "/")
		key := object.Key{Kind: schema.ParseGroupKind(kind), Name: path}
		if namespace, name, namespaced := strings.Cut(path, "/"); namespaced {
			key.Namespace = namespace
			key.Name = name
		}
		k.Parts = append(k.Parts, key)
	}
	return &k
}
