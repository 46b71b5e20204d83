package e2e

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/test/harness"
)

const thirdPartys = "backup.example.com/upload"

// A forecastTrial is the objects that one seed makes, and the deletion that it picks.
type forecastTrial struct {
	seed    uint64
	objects []*harness.Object
	subject *harness.Object
	cascade client.PropagationPolicy
	preview answer
}

func (s memcachedShop) forecastTrial(seed uint64, kinds []*harness.Kind, abroad string) *forecastTrial {
	random, home := rand.New(rand.NewPCG(seed, 0)), s.Namespace(fmt.Sprint("random", seed))
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	trial := &forecastTrial{
		seed:    seed,
		cascade: []client.PropagationPolicy{"Background", harness.Foreground, harness.Orphan}[seed%3],
	}
	var owners, local []*harness.Object
	// edits gives an object up to two references to earlier ones, and perhaps a mark and a finalizer.
	edits := func() (edits []harness.Edit) {
		for _, i := range random.Perm(len(local))[:min(len(local), []int{0, 1, 1, 1, 2}[random.IntN(5)])] {
			references := []harness.Edit{harness.OwnedBy(local[i]), blockingReference(local[i])}
			edits = append(edits, references[random.IntN(2)])
		}
		if oneIn(6) {
			edits = append(edits, keepMarks[0])
		}
		if oneIn(4) {
			edits = append(edits, harness.Finalizer(thirdPartys))
		}
		return edits
	}
	for i := range 3 {
		marks := append(edits(), harness.Annotation(v1alpha1.PausedKey, strconv.FormatBool(oneIn(8))))
		owner := s.Create(kinds[random.IntN(len(kinds))].New(home, fmt.Sprint("owner", i), marks...))
		if oneIn(2) {
			owner = s.operator.AddFinalizer(owner, memcachedFinalizer)
		}
		owners, local = append(owners, owner), append(local, owner)
	}
	for i := range 10 {
		owner, name := owners[random.IntN(len(owners))], fmt.Sprint("child", i)
		switch random.IntN(8) {
		case 0:
			local = append(local, s.operator.Create(harness.ConfigMap(home, owner.GetName()+"-"+name, edits()...)))
		case 1:
			local = append(local, s.operator.Create(harness.ConfigMap(home, owner.GetName()+"-"+name)))
		case 2:
			local = append(local, s.operator.Create(harness.ConfigMap(home, name, harness.NamesOwner(owner))))
		case 3:
			trial.objects = append(trial.objects,
				s.operator.Create(harness.ConfigMap(abroad, home+name, harness.NamesOwner(owner))))
		case 4:
			trial.objects = append(trial.objects, s.operator.Create(harness.Claim(home, name, edits()...)))
		default:
			local = append(local, s.operator.Create(harness.ConfigMap(home, name, edits()...)))
		}
	}
	trial.objects = append(trial.objects, local...)
	trial.subject = owners[0]
	if trial.cascade == "Background" && oneIn(3) {
		trial.subject = s.Get(harness.Namespace(home))
	} else if oneIn(5) {
		trial.subject = local[random.IntN(len(local))]
	}
	return trial
}

// blockingReference does not claim control, so that an object can have several.
func blockingReference(owner *harness.Object) harness.Edit {
	reference := harness.ReferenceTo(owner)
	reference.BlockOwnerDeletion = new(true)
	return harness.Reference(reference)
}

// in returns the objects that the preview has in any of the sections.
func (trial *forecastTrial) in(sections ...report.Reason) []*harness.Object {
	return slices.DeleteFunc(slices.Clone(trial.objects), func(object *harness.Object) bool {
		return !slices.ContainsFunc(sections, func(section report.Reason) bool {
			isSubject := object.GetUID() == trial.subject.GetUID()
			return trial.preview.lists(section, object) || section == report.Collected && isSubject
		})
	})
}

func (trial *forecastTrial) outside(sections ...report.Reason) []*harness.Object {
	inside := trial.in(sections...)
	return slices.DeleteFunc(slices.Clone(trial.objects), func(object *harness.Object) bool {
		return slices.Contains(inside, object)
	})
}

// finish takes off the finalizers of a terminating object, as their controllers would. It reports
// whether the object has come so far.
func (s memcachedShop) finish(object *harness.Object, holdsToo bool) (begun, gone bool) {
	current := s.Find(object)
	if current == nil || !harness.Terminating(current) {
		return current == nil, current == nil
	}
	paused := current.GetAnnotations()[v1alpha1.PausedKey] == "true"
	for _, name := range current.GetFinalizers() {
		if name == memcachedFinalizer && (holdsToo || !paused) || name == thirdPartys && holdsToo {
			s.RemoveFinalizer(current, name)
		}
	}
	return true, false
}

// expectMostlySure bounds the objects that the previews call uncertain, since any end is right for those.
func expectMostlySure(t *testing.T, trials []*forecastTrial) {
	t.Helper()
	var sure, uncertain int
	for _, trial := range trials {
		doubts := len(trial.in(report.Uncertain))
		if doubts > 0 && trial.cascade == harness.Orphan {
			t.Errorf("seed %d: the preview of an orphaning deletion has doubts:\n%s", trial.seed, trial.preview.text)
		}
		uncertain += doubts
		for _, object := range trial.in(report.Collected, report.Deferred) {
			if object.GetUID() != trial.subject.GetUID() {
				sure++
			}
		}
	}
	// A single foreground deletion can be all races, so a replay of a few seeds has no bound.
	const enough = 6
	if len(trials) >= enough && (sure == 0 || 2*uncertain > sure) {
		t.Errorf("the previews are sure that %d dependents go, and uncertain of %d; want at most half as many",
			sure, uncertain)
	}
}

// SEXTON_PREVIEW_SEEDS=FIRST-LAST tries other seeds.
func TestPreviewOfRandomNamespacesIsWhatThenHappens(t *testing.T) {
	var first, last uint64
	_, err := fmt.Sscanf(cmp.Or(os.Getenv("SEXTON_PREVIEW_SEEDS"), "1-6"), "%d-%d", &first, &last)
	if err != nil || last < first {
		t.Fatalf("SEXTON_PREVIEW_SEEDS must be a range such as 1-100 (%v)", err)
	}
	settings := []harness.KindOption{
		childrenByName,
		harness.Set("collect-timeout", "3s"),
		briefHold,
		harness.Set("protect-finalizers", thirdPartys),
	}
	s := openShop(harness.Shared(t), settings...)
	kinds := []*harness.Kind{
		s.memcached,
		s.Kind("Redis", append(settings, harness.Declare(s.operator), labelLinksOnly)...),
	}
	s.operator.Grant("", harness.Rights("", "configmaps/finalizers"))
	var trials []*forecastTrial
	for seed := first; seed <= last; seed++ {
		trials = append(trials, s.forecastTrial(seed, kinds, s.namespace))
	}
	s.AwaitCollector(kinds...)
	s.CatchUp()
	for _, trial := range trials {
		cascade := "--cascade=" + strings.ToLower(string(trial.cascade))
		trial.preview = s.terminal(t).ask(target("preview", trial.subject, cascade)...)
		t.Logf("seed %d, %s deletion of %s: %d objects go, %d after a hold, %d may",
			trial.seed, trial.cascade, harness.Describe(trial.subject),
			len(trial.in(report.Collected)), len(trial.in(report.Deferred)), len(trial.in(report.Uncertain)))
		for _, object := range trial.in(report.Collected, report.Deferred) {
			if slices.Contains(object.GetFinalizers(), thirdPartys) {
				trial.preview.expectListed(report.Waits, object)
			}
		}
	}
	expectMostlySure(t, trials)
	for _, trial := range trials {
		s.Delete(trial.subject, trial.cascade)
	}

	// First the operator does its part, and the third party does not. Then that finishes too.
	for _, holdsToo := range []bool{false, true} {
		going := []report.Reason{report.Collected}
		if holdsToo {
			going = append(going, report.Deferred)
		}
		var staying []*harness.Object
		for _, trial := range trials {
			s.Eventually(fmt.Sprintf("all of seed %d goes that is %s", trial.seed, going), func() bool {
				done, due := true, trial.in(going...)
				for _, object := range trial.objects {
					begun, gone := s.finish(object, holdsToo)
					done = done && (gone || begun && !holdsToo || !slices.Contains(due, object))
				}
				return done
			})
			staying = append(staying, trial.outside(append(going, report.Uncertain)...)...)
		}
		s.Survive(staying...)
	}
}
