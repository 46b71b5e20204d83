package operator

import (
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/test/fixture"
)

const cleanup = "cache.example.com/cleanup"

var opsManager = config.Account{Namespace: "ops", Name: "manager"}

func ago(d time.Duration) time.Time { return fixture.Now.Add(-d) }

func lookAt(pods ...Pod) installation {
	return installation{at: fixture.Now, podsRead: fixture.Now, exists: true, pods: pods}
}

func TestALookMovesTheTimeOfTheLastRunOnlyAsFarAsThereAreSigns(t *testing.T) {
	ran := Known{HasPods: true, RanUntil: ago(time.Hour)}
	stopped := Known{RanUntil: ago(time.Hour)}
	for name, c := range map[string]struct {
		known   Known
		pods    []Pod
		changed time.Time
		want    time.Time
	}{
		"never ready":                  {Known{}, []Pod{{}}, fixture.Now, time.Time{}},
		"never ready, and now removed": {Known{HasPods: true}, nil, fixture.Now, time.Time{}},
		"ready":                        {Known{}, []Pod{{Ready: true}}, time.Time{}, fixture.Now},
		"crashing since it was ready":  {ran, []Pod{{}}, time.Time{}, fixture.Now},
		"removed in sight of a watch":  {ran, nil, ago(time.Second), fixture.Now},
		"removed unseen":               {ran, nil, time.Time{}, ago(time.Hour - stopMargin)},
		"still stopped":                {stopped, nil, fixture.Now, ago(time.Hour)},
	} {
		got := c.known.after(lookAt(c.pods...), nil, nil, c.changed)
		if !got.RanUntil.Equal(c.want) {
			t.Errorf("%s: it ran until %s, want %s", name, got.RanUntil, c.want)
		}
	}
}

func TestWriteDuringASlowLookIsStillTheOperators(t *testing.T) {
	running := Known{HasPods: true, RanUntil: ago(5 * time.Second), Managers: []string{"own"}}
	slow := lookAt()
	slow.at = ago(3 * time.Second)

	if got := running.after(slow, nil, writes{"own": ago(time.Second)}, time.Time{}); got.OtherWriter != "" {
		t.Errorf("its last write counts as another's: %+v", got)
	}
}

func TestOnlyWritesBesideAReadyPodCountAsTheOperators(t *testing.T) {
	look := func(k Known, written writes, pods ...Pod) Known {
		return k.after(lookAt(pods...), nil, written, fixture.Now)
	}
	ready := Pod{Ready: true}
	k := look(Known{}, writes{"own": ago(time.Minute), "later": fixture.Now.Add(time.Second)}, ready)
	k = look(k, writes{"beside a crash": ago(time.Second)}, Pod{})
	if !slices.Equal(k.Managers, []string{"own"}) {
		t.Errorf("the managers are %q", k.Managers)
	}
	k = look(k, writes{"own": ago(time.Minute), "other": ago(time.Second)})
	k = look(k, nil)
	if k.OtherWriter != "other" {
		t.Errorf("once the owner that showed it has gone, the other writer is %q", k.OtherWriter)
	}
	k = look(k, nil, ready)
	if k.OtherWriter != "" {
		t.Errorf("the operator is back, and the other writer is still %q", k.OtherWriter)
	}
}

func TestRememberedOperatorIsInDoubtAfterAnothersWrite(t *testing.T) {
	known := Known{Account: opsManager, RanUntil: ago(time.Minute), Managers: []string{"own", "backup"}}
	status := func(name string, at time.Time) object.Manager {
		return object.Manager{Name: name, Status: true, Wrote: at}
	}
	adds := func(name, finalizer string, at time.Time) object.Manager {
		return object.Manager{Name: name, Finalizers: []string{finalizer}, Wrote: at}
	}
	type managers = []object.Manager
	before := ago(time.Hour)
	ownStatus := status("own", before)
	ownFinalizer := adds("own", cleanup, before)
	backups := adds("backup", cleanup, before)
	for name, c := range map[string]struct {
		managers managers
		doubt    string
	}{
		"no write":                     {nil, ""},
		"its own writes":               {managers{ownStatus, ownFinalizer}, ""},
		"its manager, later":           {managers{status("own", fixture.Now)}, `"own" has written`},
		"another's status":             {managers{status("new", before)}, `"new" has written`},
		"another's finalizer":          {managers{adds("new", cleanup, fixture.Now)}, `"new" has written`},
		"a restore from a record":      {managers{status("sexton", fixture.Now)}, ""},
		"a person's finalizer":         {managers{adds("kubectl", cleanup, fixture.Now)}, ""},
		"a finalizer of another name":  {managers{ownStatus, adds("new", "a.b/c", fixture.Now)}, ""},
		"not from the status's writer": {managers{ownStatus, backups}, "another program"},
		"one of two programs":          {managers{adds("own", "a.b/c", before), backups}, "another program"},
		"the only program":             {managers{ownFinalizer}, ""},
	} {
		owner := fixture.Object(fixture.Memcached, "shop/cache")
		owner.Managers = c.managers
		got := known.doubt(owner, cleanup, nil, false, nil)
		if !strings.Contains(got, c.doubt) || c.doubt == "" && got != "" {
			t.Errorf("%s: got %q, want %q", name, got, c.doubt)
		}
		facts := Facts{Doubt: got, Candidates: []Candidate{{Account: opsManager, Named: true}}}
		if isGone := facts.Judge(fixture.Now).State == v1alpha1.OperatorGone; isGone != (c.doubt == "") {
			t.Errorf("%s: the verdict is %+v", name, facts.Judge(fixture.Now))
		}
	}

	owner := fixture.Object(fixture.Memcached, "shop/cache")
	if known.doubt(owner, cleanup, writes{"new": before}, false, nil) == "" {
		t.Error("a write to another owner raises no doubt")
	}
	narrowed := []Candidate{{Account: opsManager, Pods: []Pod{{Ready: true}}}}
	if known.doubt(owner, cleanup, nil, false, narrowed) == "" {
		t.Error("an operator that now serves other namespaces raises no doubt")
	}
	sinceTheLook := writes{"own": fixture.Now}
	crashing := []Candidate{{Account: opsManager, MayUpdate: true, Pods: []Pod{{}}}}
	if got := known.upTo(fixture.Now, crashing).doubt(owner, cleanup, sinceTheLook, false, crashing); got != "" {
		t.Errorf("an operator that still has its pod is doubted for its own write: %s", got)
	}
	podless := []Candidate{{Account: opsManager, MayUpdate: true}}
	if known.upTo(fixture.Now, podless).doubt(owner, cleanup, sinceTheLook, false, podless) == "" {
		t.Error("a write after its pods have gone raises no doubt")
	}
}

func TestOnlyAChangeUnderWayCallsForAnotherLook(t *testing.T) {
	old := ago(time.Hour)
	for name, c := range map[string]struct {
		in   installation
		want time.Duration
	}{
		"at rest":              {installation{newest: old, deployed: true, replicas: true, pods: []Pod{{}}}, 0},
		"a bare pod":           {installation{newest: old, pods: []Pod{{}}}, 0},
		"a new pod":            {installation{newest: ago(10 * time.Second)}, settleTime - 10*time.Second},
		"a pod that stops":     {installation{newest: old, pods: []Pod{{StopsBy: fixture.Now}}}, time.Second},
		"a pod yet to follow":  {installation{newest: old, replicas: true, pods: []Pod{{}}}, time.Second},
		"a pod on a lost node": {installation{newest: old, replicas: true, pods: []Pod{{StopsBy: old}}}, 0},
	} {
		c.in.at = fixture.Now
		if got := c.in.nextLook(fixture.Now); got != c.want {
			t.Errorf("%s: the next look is in %s, want %s", name, got, c.want)
		}
	}
}

func TestStoredOperatorStaysReadable(t *testing.T) {
	const stored = `{"account":"ops/manager",` +
		`"duties":[{"crd":"memcacheds.cache.example.com","finalizer":"a.b/c","namespace":"shop"}],` +
		`"hasPods":true,"ranUntil":"2030-03-01T12:00:00Z","managers":["manager"],` +
		`"parts":["Secret/ops/token","ClusterRole.rbac.authorization.k8s.io/system:manager"]}`
	want := Known{
		Account: opsManager,
		Duties:  []Duty{{fixture.Memcached.String(), "a.b/c", "shop"}},
		Parts: []object.Key{
			fixture.Object(fixture.Secret, "ops/token").Key(),
			fixture.Object(fixture.ClusterRole, "system:manager").Key(),
		},
		HasPods:  true,
		RanUntil: fixture.Now,
		Managers: []string{"manager"},
	}
	if got := decode("sexton-operator-8fbc21e4365d404f", stored); !reflect.DeepEqual(got, &want) {
		t.Errorf("read %+v from %s", got, leaseName(opsManager))
	}
	if text, err := want.encode(); text != stored {
		t.Errorf("wrote %s, %v", text, err)
	}
	if decode("sexton-operator-copy", stored) != nil || decode(leaseName(opsManager), "{") != nil {
		t.Error("a copy, or a broken text, was read")
	}
}

func TestLargestOperatorFitsIntoAnAnnotation(t *testing.T) {
	long := func(i, length int) string { return (strconv.Itoa(i) + strings.Repeat("x", length))[:length] }
	k := Known{Account: config.Account{Namespace: long(0, 63), Name: long(0, 253)}}
	in := installation{at: fixture.Now, pods: []Pod{{Ready: true}}}
	written := writes{}
	for i := range 1000 {
		k = k.withDuty(Duty{long(i, 253), long(i, 317), long(i, 63)})
		in.parts = append(in.parts, fixture.Object(fixture.Role, long(i, 63)+"/"+long(i, 253)).Key())
		written[long(i, 128)] = fixture.Now
	}
	if text, err := k.after(in, nil, written, fixture.Now).encode(); err != nil || len(text) > 250<<10 {
		t.Errorf("it takes %d bytes, %v", len(text), err)
	}
}

func TestDutyEverywhereTakesInThoseOfNamespaces(t *testing.T) {
	inShop := Duty{"memcacheds", cleanup, "shop"}
	other := Duty{"backups", cleanup, "shop"}
	k := Known{}.withDuty(inShop).withDuty(other).withDuty(inShop.everywhere()).withDuty(inShop)
	if !slices.Equal(k.Duties, []Duty{other, inShop.everywhere()}) {
		t.Errorf("the duties are %+v", k.Duties)
	}
}

func TestCluesTellAnOperatorFromAPipeline(t *testing.T) {
	for name, c := range map[string]struct {
		note                     string
		adder, outside, pipeline bool
	}{
		"in a pod":             {note: `"inPod":true`, adder: true},
		"outside":              {note: `"inPod":false`, adder: true, outside: true},
		"through a tool":       {note: `"inPod":true,"manager":"helm"`, pipeline: true},
		"the spec's writer":    {note: `"inPod":true,"manager":"author"`},
		"a finalizer now gone": {note: `"inPod":true,"finalizer":"a.b/c"`},
	} {
		note := `[{"finalizer":"` + cleanup + `","account":"ops/manager",` + c.note + `}]`
		owner := fixture.Object(fixture.Memcached, "shop/cache",
			fixture.Finalizers(cleanup),
			fixture.Annotation(v1alpha1.AddedByKey, note),
			fixture.Managed(object.Manager{Name: "author", Content: true}))
		summaries := summarize(cluesOf(owner))
		got := summaries[cleanup]
		isAdder := slices.Contains(got.adders, opsManager)
		asWanted := isAdder == c.adder && got.outside == c.outside && got.isPipeline(opsManager) == c.pipeline
		if len(summaries) != 1 || !asWanted {
			t.Errorf("%s: got %+v", name, summaries)
		}
	}
}

func TestRuleCountsOnlyIfItNamesTheKind(t *testing.T) {
	const group, all = "cache.example.com", isNamedInRole | mayWatch | mayWrite | mayWriteStatus
	for _, c := range []struct {
		group, resources, verbs string
		want                    ability
	}{
		{group, "*", "*", all},
		{"*", "memcacheds,memcacheds/status", "watch,patch", all},
		{"*", "*", "*", 0},
		{group, "backups", "*", 0},
		{group, "memcacheds", "*", all &^ mayWriteStatus},
		{group, "memcacheds,memcacheds/status", "get,watch", isNamedInRole | mayWatch},
		{group, "*/status", "update", mayWriteStatus},
	} {
		rule := rbacv1.PolicyRule{
			APIGroups: []string{c.group},
			Resources: strings.Split(c.resources, ","),
			Verbs:     strings.Split(c.verbs, ","),
		}
		if got := abilityOf(rule, fixture.Memcached); got != c.want {
			t.Errorf("%+v: got %04b", c, got)
		}
	}
}
