package leaks

import (
	"regexp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/report"
)

// This file finds what an operator may have made for a released owner, although nothing proves that.
// Such an object is only ever listed.

var uidPattern = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// A Lookalike is an object that may be a released owner's.
type Lookalike struct {
	*object.Meta
	// Record is that of the release.
	Record *v1alpha1.Cleanup
	// hasUID is true if the object has the owner's UID. Otherwise it has only the owner's name.
	hasUID bool
	// names are all that the object's own name and labels could stand for.
	names []string
}

// Finding says what speaks for the object being the owner's. It offers no deletion.
func (l Lookalike) Finding() report.Finding {
	kind := l.Record.Spec.Owner.Kind
	f := report.About(l.Meta, report.LooksOwned,
		"it is named or labelled after a released "+kind+". Nothing proves whose it is, so it stayed")
	if l.hasUID {
		f = report.About(l.Meta, report.HasOwnersUID, "it has the UID of a released "+kind+", and stayed")
	}
	f.Record = l.Record.Name
	return f.WithCommand(cli.Command(l.Meta, "get", "-o", "yaml"))
}

// A lookalikeFinder is shown every object once. Its cost grows with the objects, and not with the releases.
type lookalikeFinder struct {
	byUID  map[types.UID]*v1alpha1.Cleanup
	byName map[types.NamespacedName][]*v1alpha1.Cleanup
	// onRecord has the objects of which a record tells already.
	onRecord map[types.UID]bool
	// living has the objects of the released owners' kinds.
	kinds  map[schema.GroupKind]bool
	living map[object.Key]bool
	found  []Lookalike
}

func kindOf(cleanup *v1alpha1.Cleanup) schema.GroupKind {
	return schema.FromAPIVersionAndKind(cleanup.Spec.Owner.APIVersion, cleanup.Spec.Owner.Kind).GroupKind()
}

func newLookalikeFinder(records []*v1alpha1.Cleanup) *lookalikeFinder {
	f := &lookalikeFinder{
		byUID:    map[types.UID]*v1alpha1.Cleanup{},
		byName:   map[types.NamespacedName][]*v1alpha1.Cleanup{},
		onRecord: map[types.UID]bool{},
		kinds:    map[schema.GroupKind]bool{},
		living:   map[object.Key]bool{},
	}
	for _, cleanup := range records {
		owner := cleanup.Spec.Owner
		name := types.NamespacedName{Namespace: owner.Namespace, Name: owner.Name}
		f.byUID[owner.UID] = cleanup
		f.byName[name] = append(f.byName[name], cleanup)
		f.kinds[kindOf(cleanup)] = true
		for _, d := range cleanup.Status.Dependents {
			f.onRecord[d.UID] = true
		}
	}
	return f
}

// visit takes the whole metadata too, since a Meta has lost most annotations.
func (f *lookalikeFinder) visit(m *object.Meta, whole metav1.Object) {
	if f.kinds[m.Resource.GroupKind()] {
		f.living[m.Key()] = true
		return
	}
	if m.Terminating() || f.onRecord[m.UID] {
		return
	}
	for _, uid := range uidsIn(whole) {
		if cleanup := f.byUID[uid]; cleanup != nil {
			f.found = append(f.found, Lookalike{Meta: m, Record: cleanup, hasUID: true})
			return
		}
	}
	if len(m.References) > 0 {
		return // It is somebody else's, and goes with them.
	}
	names := namesIn(m)
	for _, name := range names {
		beside := f.byName[types.NamespacedName{Namespace: m.Namespace, Name: name}]
		for _, cleanup := range slices.Concat(beside, f.byName[types.NamespacedName{Name: name}]) {
			if finished := cleanup.Status.FinishedAt; finished == nil || !m.Created.After(finished.Time) {
				f.found = append(f.found, Lookalike{Meta: m, Record: cleanup, names: names})
				return
			}
		}
	}
}

func uidsIn(whole metav1.Object) (uids []types.UID) {
	for _, ref := range whole.GetOwnerReferences() {
		uids = append(uids, ref.UID)
	}
	texts := []string{whole.GetName()}
	for _, keys := range []map[string]string{whole.GetLabels(), whole.GetAnnotations()} {
		for _, value := range keys {
			texts = append(texts, value)
		}
	}
	for _, text := range texts {
		for _, uid := range uidPattern.FindAllString(text, -1) {
			uids = append(uids, types.UID(uid))
		}
	}
	return uids
}

// namesIn lists the values of an object's labels, and each run of whole words in its name, the longest first.
func namesIn(m *object.Meta) (names []string) {
	for _, value := range m.Labels.All() {
		names = append(names, value)
	}
	var boundaries []int
	for i := range len(m.Name) + 1 {
		if config.WordBoundary(m.Name, i) {
			boundaries = append(boundaries, i)
		}
	}
	for i, start := range boundaries {
		for _, end := range boundaries[i+1:] {
			names = append(names, m.Name[start:end])
		}
	}
	slices.SortStableFunc(names, func(a, b string) int { return len(b) - len(a) })
	return names
}

// lookalikes leaves out what fits a living owner of the kind at least as well: db-2-config is not db's.
func (f *lookalikeFinder) lookalikes() []Lookalike {
	found := slices.DeleteFunc(f.found, func(l Lookalike) bool {
		owner := l.Record.Spec.Owner
		return slices.ContainsFunc(l.names, func(name string) bool {
			key := object.Key{Kind: kindOf(l.Record), Namespace: owner.Namespace, Name: name}
			return len(name) >= len(owner.Name) && f.living[key]
		})
	})
	slices.SortFunc(found, func(a, b Lookalike) int { return cli.Compare(a.Meta, b.Meta) })
	return found
}
