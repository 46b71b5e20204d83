package compat

import (
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// Each side of a cell has two owners, because Sexton treats them differently.
const (
	// firstOwner arrives before the operator has put its finalizer on any owner of the kind.
	firstOwner = "first"
	// laterOwner arrives after that.
	laterOwner = "later"
)

// A stage is the cluster with every habit's operator in it.
type stage struct {
	*harness.Env
	t         *testing.T
	cloud     *cloud
	operators []*operator
	cells     []*cell

	operatorsAreBusy bool
}

// A cell is one habit in one scenario.
type cell struct {
	operator        *operator
	scenario        *scenario
	sexton, control side

	// preview is nil if nothing is deleted. previewed is what was in Sexton's namespace then.
	preview    *answer
	previewed  []*metav1.PartialObjectMetadata
	falsehoods []string
}

// A side is one of a cell's two namespaces.
type side struct {
	namespace string
	owners    []*harness.Object
	// afterScenario is what is there once the scenario has settled. inTheEnd is what is
	// there once the operator runs again, and has had all the time that it needs.
	afterScenario, inTheEnd contents
	// released names the owners from which, by its records, Sexton removed a finalizer by force.
	released []string
	// deadlines describes the releases that Sexton has planned for a later time.
	deadlines []string
}

func (c *cell) sides() []*side { return []*side{&c.sexton, &c.control} }

func newStage(t *testing.T) *stage {
	s := &stage{Env: harness.Private(t), t: t, cloud: newCloud()}
	takeTurn(t)
	s.PlainNamespace(operatorsNamespace)
	s.PlainNamespace(elsewhere)
	var kinds []*harness.Kind
	for _, h := range habits {
		o := newOperator(t, s.Env, h, s.cloud)
		s.operators = append(s.operators, o)
		kinds = append(kinds, o.kinds...)
	}
	for _, o := range s.operators {
		o.deploy()
		for _, scenario := range scenarios {
			name := o.id + "-" + scenario.id
			s.cells = append(s.cells, &cell{
				operator: o, scenario: scenario,
				sexton:  side{namespace: s.Namespace(name)},
				control: side{namespace: s.PlainNamespace(name + "-control")},
			})
		}
	}
	// Sexton registers its webhook for all kinds at once, so one without a profile can show that it is in force.
	probe := s.Kind("Probe")
	s.AwaitCollector(kinds...)
	s.Sexton.Start()
	s.AwaitKind(probe)
	return s
}

// createOwners makes the first owners before their operators start, so that the kind gives Sexton no hint.
func (s *stage) createOwners() {
	for _, o := range s.operators {
		if o.hasEarlierOwner {
			o.createOwner(s.Client, elsewhere, o.id)
			o.start()
		}
	}
	s.settle()
	s.createInEachCell(firstOwner)
	for _, o := range s.operators {
		if o.controller == nil {
			o.start()
		}
	}
	s.settle()
	s.createInEachCell(laterOwner)
	s.settle()
}

func (s *stage) createInEachCell(name string) {
	// The control's owners come last, because one that a user gave a finalizer is a hint too.
	for _, c := range s.cells {
		c.sexton.owners = append(c.sexton.owners, c.operator.createOwner(s.Client, c.sexton.namespace, name))
	}
	for _, c := range s.cells {
		c.control.owners = append(c.control.owners, c.operator.createOwner(s.Client, c.control.namespace, name))
	}
}

func (s *stage) play(scenario *scenario) {
	began := time.Now()
	cells := slices.DeleteFunc(slices.Clone(s.cells), func(c *cell) bool { return c.scenario != scenario })
	if scenario.act != nil {
		scenario.act(s, cells)
	}
	w := s.settle()
	for _, c := range cells {
		for _, side := range c.sides() {
			side.afterScenario = w.contents(side.namespace)
		}
		if scenario.act != nil {
			s.judgePreview(c)
		}
	}
	if scenario.undo != nil {
		scenario.undo(s)
		s.settle()
	}
	s.t.Logf("the scenario %s took %s", scenario.id, time.Since(began).Round(time.Second))
}

// noteDeadlines reads Sexton's plans for the owners that still wait, since the test cannot wait
// an hour to see them carried out. Sexton writes a record once a deletion has waited 30 seconds.
func (s *stage) noteDeadlines() {
	for _, c := range s.cells {
		if c.scenario.mayRelease {
			continue
		}
		for _, owner := range c.sexton.owners {
			if current := s.Find(owner); current == nil || !harness.Terminating(current) || !hasFinalizer(current) {
				continue
			}
			record := s.AwaitRecord(owner, "shows that the operator runs", func(record *v1alpha1.Cleanup) bool {
				return harness.FinalizerIn(record, finalizerOf(owner)).OperatorState == v1alpha1.OperatorRunning
			})
			if finalizer := harness.FinalizerIn(record, finalizerOf(owner)); finalizer.ReleaseAt != nil {
				c.sexton.deadlines = append(c.sexton.deadlines, owner.GetName()+" ("+finalizer.Reason+")")
			}
		}
	}
}

// letHoursPass lets the slow operators finish, and notes how every cell has ended.
func (s *stage) letHoursPass() {
	for _, c := range s.cells {
		s.cloud.letHoursPass(c.sexton.namespace)
		s.cloud.letHoursPass(c.control.namespace)
	}
	w := s.settle()
	var records v1alpha1.CleanupList
	if err := s.API.List(s.t.Context(), &records); err != nil {
		s.t.Fatalf("listing records: %v", err)
	}
	for _, c := range s.cells {
		for _, side := range c.sides() {
			side.inTheEnd = w.contents(side.namespace)
		}
		for _, record := range records.Items {
			if record.Spec.Owner.Namespace == c.sexton.namespace && record.Status.Totals.Released > 0 {
				c.sexton.released = append(c.sexton.released, record.Spec.Owner.Name)
			}
		}
	}
}
