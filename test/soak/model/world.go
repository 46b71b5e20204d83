// Package model makes random histories, and says what the cluster must look like
// after each round of one. It restates Sexton's promises and Kubernetes' garbage
// collection, and imports nothing but the standard library, so that it cannot
// share a mistake with what it judges. It never sees the cluster: a seed alone
// decides a history and its outcome.
package model

import (
	"fmt"
	"math/rand/v2"
	"slices"
)

// Mode is a namespace's opt-in.
type Mode string

// The modes.
const (
	Enforce Mode = "enforce"
	Audit   Mode = "audit"
	Off     Mode = "off"
)

// Policy is the propagation policy of a deletion.
type Policy string

// The policies, as Kubernetes names them.
const (
	Background Policy = "Background"
	Foreground Policy = "Foreground"
	Orphan     Policy = "Orphan"
)

// Life is how far an object's deletion has come.
type Life string

// The stages.
const (
	Living      Life = "living"
	Terminating Life = "terminating"
	Deleted     Life = "deleted"
)

// Owner is one custom resource. A namesake is another Owner.
type Owner struct {
	Name  string
	Kind  Kind
	Life  Life
	Maker Maker
	Marks
	// MayBeUnheld is true if Held is only what may be, since the model cannot tell whether that finalizer has a job.
	MayBeUnheld bool
	// Released is true once Sexton must have removed the operator's finalizer. Until then it must not.
	Released bool
	// Database is nil unless the operator has provisioned one.
	Database *Database
	// Credentials is nil if its spec names none.
	Credentials *Credentials
	// CredentialsOutlast is true if those must have been there at its release.
	CredentialsOutlast bool
	// GoesFirst is true if it had a clean-up of its own when its namespace was deleted, so that Sexton may delete it.
	GoesFirst bool
	// RestoredFrom is the released owner from whose record the plugin made this one.
	RestoredFrom *Owner
	// Resolved is true once the record of its release must be.
	Resolved bool

	policy Policy
	// abandoned lost the operator's finalizer to a person, and restorable went with its release, so its
	// record shows its last marks.
	abandoned, restorable bool
	// unseen got its finalizers before the opt-in, or while Sexton was down.
	unseen bool
	// leavesVolume says whether a volume of its own has survived its release.
	leavesVolume certainty
	knowledge
	// backup is how things stood when the deletion began.
	backup backup
}

// Maker says who creates an owner, and who writes the operator's finalizer.
type Maker string

const (
	// Ordinary is a user's owner, to which the operator adds its finalizer afterwards.
	Ordinary Maker = "by a user"
	// SelfMade is the operator's own, with the finalizer from the start.
	SelfMade Maker = "by the operator"
	// UserWritten has the finalizer in the user's manifest, or in a backup.
	UserWritten Maker = "by a user who writes the finalizer"
)

// Marks are what an owner carries.
type Marks struct {
	// Held is Sexton's finalizer, Finalized the operator's, and Guarded a protected one.
	Held, Finalized, Guarded bool
	// Keeping is the switch that keep-if reads, and Protected one that protect-if reads by default.
	Paused, Keeping, Protected bool
}

type backup struct {
	Marks
	linked []*Dependent
}

func (o *Owner) String() string { return o.Kind.Name + " " + o.Name }

// Backup lists the dependents that a later move may restore with the owner.
func (o *Owner) Backup() []*Dependent { return o.backup.linked }

func (o *Owner) waitsForOthers() bool { return o.Finalized || o.Guarded }

// Evidence is what an object says about its owner.
type Evidence string

const (
	// Reference is a correct owner reference of the operator's, or two.
	Reference Evidence = "reference"
	// Malformed is a reference with the right UID and the wrong apiVersion.
	Malformed Evidence = "malformed"
	// Annotation is sexton.dev/owner.
	Annotation Evidence = "annotation"
	// SDK is operator-sdk's annotations, on an object in the annex.
	SDK Evidence = "sdk"
	// Rule is the kind's owner label, on an object that the operator created.
	Rule Evidence = "rule"
	// Lookalike is the same label on a user's object, and so no evidence.
	Lookalike Evidence = "lookalike"
	// Copy is all the metadata of a linked dependent under another name, and so no evidence.
	Copy Evidence = "copy"
)

// Fate is what the contract says about an object's existence.
type Fate string

const (
	// Survives must exist, and not be terminating.
	Survives Fate = "survives"
	// Exposed may have gone, because a foreground deletion races with the
	// removal of its own finalizer. What condemns a survivor condemns it too.
	Exposed Fate = "exposed"
	// Open may stay or go, for good.
	Open Fate = "open"
	// Goes must be gone.
	Goes Fate = "goes"
)

// Resource is the kind of a dependent, or of credentials.
type Resource string

// PriorityClass stands for all that is cluster-scoped. Part is a kind in the owners' API group that is not opted in.
const (
	ConfigMap      Resource = "ConfigMap"
	Secret         Resource = "Secret"
	PVC            Resource = "PersistentVolumeClaim"
	PriorityClass  Resource = "PriorityClass"
	Part           Resource = "Part"
	ServiceAccount Resource = "ServiceAccount"
)

// Dependent is one object, which may only look like a dependent.
type Dependent struct {
	Name     string
	Resource Resource
	// InAnnex puts it in a namespace that all histories share, and that always enforces.
	InAnnex  bool
	Evidence Evidence
	Kept     bool
	// Finalized is true while it has the operator's finalizer, as its owner has, and Released once Sexton
	// must have removed that.
	Finalized, Released bool
	Fate                Fate
	// CollectedFor is the owner for which Sexton may delete it. Without one, only Kubernetes may.
	CollectedFor *Owner
	// GoesFirst is as for an [Owner].
	GoesFirst bool
	// KeptAs is the last case, if any, that had it survive.
	KeptAs Case

	// References are those that Kubernetes follows, and Broken one that it cannot.
	References []*Owner
	Broken     *Owner
	// Link is the owner in its link labels.
	Link *Owner

	// origin is the owner that it was made for, or last linked to.
	origin *Owner
	// madeFor are the owners that it referenced at first.
	madeFor []*Owner
	// keptFrom is the owner whose release has kept it, whatever keep-if says later.
	keptFrom *Owner
	// detached was orphaned or kept by a release, and restored awaits a new link.
	// Of unsure, the contract does not say whether it has one.
	detached, restored, unsure bool
	// fromBackup stays true when restored no longer is.
	fromBackup bool
}

func (d *Dependent) String() string { return string(d.Resource) + " " + d.Name }

// Beside reports whether it is in the history's own namespace.
func (d *Dependent) Beside() bool { return !d.InAnnex && d.Resource != PriorityClass }

// needsNaming reports whether its evidence counts only if extra-dependents names its resource.
func (d *Dependent) needsNaming() bool {
	return d.Resource == PVC || d.Resource == PriorityClass || d.Resource == Secret && d.Evidence == Rule
}

// LinksKnown reports whether References, Broken and Link are exactly what the object must show.
func (d *Dependent) LinksKnown() bool { return d.Fate == Survives && !d.unsure && !d.restored }

// exportable reports whether it has a link to the owner that no change of settings can outdate, so
// that it may be copied or backed up.
func (d *Dependent) exportable(o *Owner) bool {
	return d.Link == o && d.LinksKnown() && !d.needsNaming()
}

func (d *Dependent) tracked() bool { return d.Fate == Survives || d.Fate == Exposed }

func (d *Dependent) references(o *Owner) bool { return slices.Contains(d.References, o) }

func (d *Dependent) linkedByLabel(o *Owner) bool { return d.Link == o && !d.references(o) }

// referencedThanksToSexton reports whether Sexton added or repaired the reference.
func (d *Dependent) referencedThanksToSexton(o *Owner) bool {
	return d.references(o) && d.Evidence != Reference && d.Evidence != Copy
}

func (d *Dependent) dropReference(o *Owner) {
	d.References = slices.DeleteFunc(d.References, func(other *Owner) bool { return other == o })
}

// names reports whether its evidence gives the owner's name, rather than a UID.
func (d *Dependent) names(o *Owner) bool {
	return d.origin.Name == o.Name && !d.detached && slices.Contains([]Evidence{Annotation, SDK, Rule}, d.Evidence)
}

// World is one history: a namespace, and all that was ever in it.
type World struct {
	Seed        uint64
	Owners      []*Owner
	Dependents  []*Dependent
	Credentials []*Credentials
	Namespace   Life
	// Emptied is true once nothing keeps Kubernetes from deleting what is in the namespace.
	Emptied bool
	// Log tells the history so far.
	Log []string

	random *rand.Rand
	round  Round
	mode   Mode
	// latest has the last owner of each name, and kinds the kind that goes with the name.
	latest map[string]*Owner
	kinds  map[string]Kind
	cases  map[Case]map[any]bool
	// Deleting a namespace and running the plugin are costly, so only some histories do.
	endsWithNamespace, restores bool
	// careless may mistype a setting on the namespace.
	careless bool
}

var ownerNames = []string{"ash", "birch", "cedar"}

// New begins a history, in a namespace that enforces.
func New(seed uint64) *World {
	w := &World{
		Seed:      seed,
		Namespace: Living,
		random:    rand.New(rand.NewPCG(seed, 1)),
		mode:      Enforce,
		latest:    map[string]*Owner{},
		kinds:     map[string]Kind{},
		cases:     map[Case]map[any]bool{},
	}
	w.endsWithNamespace = w.oneIn(7)
	w.restores = w.oneIn(4)
	w.careless = w.oneIn(2)
	for _, name := range ownerNames {
		w.kinds[name] = oneOf(w.random, Kinds...)
	}
	return w
}

// Play returns the moves of the next round. Afterwards the world is what the
// cluster must come to, once those moves are made.
func (w *World) Play(round Round) []Move {
	w.round = round
	w.Log = append(w.Log, round.String())
	for _, d := range w.Dependents {
		if d.Fate == Open && !d.Kept && w.covers(d.origin, d) {
			d.CollectedFor = d.origin // If it stayed, a namesake may have adopted it.
		}
	}
	moves := w.choose()
	for _, move := range moves {
		w.Log = append(w.Log, fmt.Sprint("    ", move))
	}
	w.converge()
	w.noteRefusals()
	return moves
}

// converge lets Kubernetes and Sexton do all that they will.
func (w *World) converge() {
	for _, o := range w.Owners {
		if o.Life != Deleted {
			w.interrupt(o)
		}
	}
	w.runControllers()
	w.emptyNamespace()
	for _, o := range w.Owners {
		if o.Life == Terminating && w.admits(o) {
			w.dropIdleFinalizer(o) // Its job may have gone with the namespace's contents.
		}
	}
	for _, c := range w.Credentials {
		if w.round.Sexton != Stopped {
			w.keepNeeded(c)
		}
		if c.Life == Terminating && !c.Needed {
			c.Life = Deleted
		}
	}
}

func (w *World) runControllers() {
	w.runKubernetes()
	if w.round.Sexton != Stopped {
		w.runSexton()
		w.runKubernetes()
	}
}

// Enforces reports whether the owner's namespace and kind are both opted in.
func (w *World) Enforces(o *Owner) bool {
	return w.mode == Enforce && w.round.OptedOut != o.Kind.Name
}

// covers reports whether the settings of an owner's kind reach a dependent. For a claim, that is the
// consent without which no volume goes.
func (w *World) covers(o *Owner, d *Dependent) bool {
	if d.Resource == Part {
		return d.Evidence == Reference || d.Evidence == Malformed
	}
	return !d.needsNaming() || w.round.Wide(o.Kind)
}

// admits reports whether the webhook sees writes that concern the owner.
func (w *World) admits(o *Owner) bool { return w.round.Sexton != Stopped && w.Enforces(o) }

// sharingFinalizer lists the parts that have the operator's finalizer, including those that it alone keeps.
func (w *World) sharingFinalizer(o *Owner) []*Dependent {
	unrelated := func(d *Dependent) bool { return !d.Finalized || d.origin != o }
	return slices.DeleteFunc(slices.Clone(w.Dependents), unrelated)
}

// where lists the dependents that match, among those that the model still follows.
func (w *World) where(match func(*Dependent) bool) []*Dependent {
	return slices.DeleteFunc(slices.Clone(w.Dependents), func(d *Dependent) bool { return !d.tracked() || !match(d) })
}

func (w *World) has(match func(*Dependent) bool) bool { return len(w.where(match)) > 0 }

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }
