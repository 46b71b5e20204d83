package suggest

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/report"
)

// A trial is what the controller's own code makes of one rule.
type trial struct {
	rule                  setting
	linked, doubted, kept []report.Finding
	// likely counts the doubted objects that some program made, for an operator that signs no owner, or signs with
	// a name that others use too.
	likely int
	// matched has every object that the rule ties to an owner.
	matched map[*object.Meta]bool
	// adoptable are the doubted objects that the operator's field manager made, by owner.
	adoptable map[*object.Meta][]*object.Meta
}

func (t *trial) score() int { return len(t.linked) + t.likely }

// add sorts an object that matches the rule by what would become of it.
func (t *trial) add(m *object.Meta, owners link.Owners, p *config.Policy, policies *config.Set) {
	t.matched[m] = true
	owner := owners[0].Meta
	ownership, belongs := link.OwnershipOf(m, owners[0], owners, policies)
	switch against := ownership.Against; {
	case belongs && ownership.Evidence != v1alpha1.EvidenceRule: // It needs no rule.
	case !p.RuleCovers(m.Resource.GroupKind()):
		t.kept = append(t.kept, cli.NotCoveredByRule(m))
	case !belongs:
	case against == "":
		t.linked = append(t.linked, report.About(m, report.Dependent, ""))
	case against == v1alpha1.ReasonCreatorUnknown || against == v1alpha1.ReasonSeveralOwners:
		t.doubted = append(t.doubted, report.Explained(m, link.Explain(against, m, owner)))
		t.weighDoubted(m, owner, against == v1alpha1.ReasonCreatorUnknown && len(owners) == 1)
	default:
		t.kept = append(t.kept, report.Explained(m, link.Explain(against, m, owner)))
	}
}

// weighDoubted counts a doubted object if it is likely to be the operator's all the same.
func (t *trial) weighDoubted(m, owner *object.Meta, onlyCreatorUnknown bool) {
	isProgram := func(manager object.Manager) bool { return config.OperatorManager(manager.Name) }
	switch {
	case !slices.ContainsFunc(m.Managers, isProgram):
	case len(link.OperatorManagers(owner)) == 0:
		t.likely++
	case onlyCreatorUnknown && link.LooksMadeByOperator(m, owner):
		t.likely++
		t.adoptable[owner] = append(t.adoptable[owner], m)
	}
}

// A ruleFinder tries rules on a sample.
type ruleFinder struct {
	*sample
	// operatorSetting is the value of sexton.dev/operator in every trial.
	operatorSetting string
	// byKey has the owners and their neighbours.
	byKey map[object.Key]*object.Meta
}

func newRuleFinder(s *sample, operatorSetting string) *ruleFinder {
	f := &ruleFinder{sample: s, operatorSetting: operatorSetting, byKey: map[object.Key]*object.Meta{}}
	for _, m := range slices.Concat(s.neighbours, s.owners) {
		f.byKey[m.Key()] = m
	}
	return f
}

// ownerNamed returns the owner of a name that a rule on an object could mean, or nil.
func (f *ruleFinder) ownerNamed(name string, beside *object.Meta) *object.Meta {
	key := object.Key{Kind: f.policy.Resource.GroupKind(), Name: name}
	if f.policy.Resource.Namespaced {
		key.Namespace = beside.Namespace
	}
	return f.byKey[key]
}

// best returns the rule that links the most. A label wins a tie, since it also fits objects yet to come.
func (f *ruleFinder) best() trial {
	byLabel := f.bestLabel()
	if byName := f.bestPatterns(); byName.score() > byLabel.score() {
		return byName
	}
	return byLabel
}

// bestLabel tries each label that holds an owner's name.
func (f *ruleFinder) bestLabel() (best trial) {
	uses := map[string]int{}
	ownersNamedBy := map[string]sets.Set[*object.Meta]{}
	for _, m := range f.neighbours {
		for key, value := range m.Labels.All() {
			owner := f.ownerNamed(value, m)
			if owner == nil {
				continue
			}
			if uses[key] == 0 {
				ownersNamedBy[key] = sets.New[*object.Meta]()
			}
			uses[key]++
			ownersNamedBy[key].Insert(owner)
		}
	}
	for _, label := range commonest(uses) {
		next := f.try(setting{v1alpha1.OwnerLabelKey, label})
		// A constant label that happens to be one owner's name would give that owner the others' objects too.
		moreOwners := len(ownersNamedBy[label]) - len(ownersNamedBy[best.rule.value])
		moreLinks := next.score() - best.score()
		fewerDoubts := len(best.doubted) - len(next.doubted)
		if next.score() > 0 && cmp.Or(moreOwners, moreLinks, fewerDoubts) > 0 {
			best = next
		}
	}
	return best
}

// bestPatterns tries the patterns of the names that hold an owner's name, and combines those that link anything.
func (f *ruleFinder) bestPatterns() trial {
	uses := map[string]int{}
	for _, m := range f.neighbours {
		if pattern := f.patternOf(m); pattern != "" {
			uses[pattern]++
		}
	}
	var useful []string
	for _, pattern := range commonest(uses) {
		if alone := f.try(setting{v1alpha1.DependentNamesKey, pattern}); alone.score() > 0 {
			useful = append(useful, pattern)
		}
	}
	return f.try(setting{v1alpha1.DependentNamesKey, strings.Join(useful, ",")})
}

// patternOf puts {name} in place of the longest run of words that is an owner's name.
func (f *ruleFinder) patternOf(m *object.Meta) (pattern string) {
	longest := 0
	for start := range len(m.Name) {
		if !config.WordBoundary(m.Name, start) {
			continue
		}
		for end := len(m.Name); end-start > longest; end-- {
			if config.WordBoundary(m.Name, end) && f.ownerNamed(m.Name[start:end], m) != nil {
				longest = end - start
				pattern = m.Name[:start] + "{name}" + m.Name[end:]
			}
		}
	}
	if _, err := config.ParsePattern(pattern); err != nil || strings.Contains(pattern, "*") {
		return ""
	}
	return pattern
}

func (f *ruleFinder) try(rule setting) trial {
	definition := *f.policy.Definition
	definition.Annotations = map[string]string{
		v1alpha1.ModeKey:            string(v1alpha1.ModeEnforce),
		v1alpha1.OperatorKey:        f.operatorSetting,
		v1alpha1.ExtraDependentsKey: strings.Join(f.policy.ExtraDependents, ","),
		rule.key:                    rule.value,
	}
	policies := config.NewSet(config.Options{}, []*config.Definition{&definition}, f.Policies.Catalog())
	p := policies.Named(definition.Name())
	result := trial{rule: rule, matched: map[*object.Meta]bool{}, adoptable: map[*object.Meta][]*object.Meta{}}
	if !p.HasRule() {
		return result
	}
	for _, m := range f.neighbours {
		var owners link.Owners
		for _, name := range link.RuleNames(&p.Settings, m) {
			if owner := f.ownerNamed(name, m); owner != nil && !m.Controlled() {
				owners = append(owners, link.Owner{Meta: owner})
			}
		}
		if len(owners) == 0 {
			continue
		}
		for _, key := range link.StatefulSetsOf(m, link.OwnerHints(m, policies)) {
			if set := f.byKey[key]; set != nil {
				owners = append(owners, link.Owner{Meta: set})
			}
		}
		result.add(m, owners, p, policies)
	}
	return result
}

// commonest lists the keys with the highest counts, the highest first.
func commonest(counts map[string]int) []string {
	const most = 20
	keys := slices.SortedFunc(maps.Keys(counts), func(a, b string) int {
		return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b))
	})
	return keys[:min(len(keys), most)]
}
