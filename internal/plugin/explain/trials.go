package explain

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/report"
)

var ruleKeys = []string{v1alpha1.OwnerLabelKey, v1alpha1.DependentNamesKey}

// A trial is what the linker makes of one rule.
type trial struct {
	key, value            string
	linked, doubted, kept []report.Finding
	// likely counts the doubted objects that some program made, for an operator that
	// signs no owner, or signs with a name that others use too.
	likely int
	seen   map[*object.Meta]bool
	// adoptable are the doubted objects that the operator's field manager made, by owner.
	adoptable map[*object.Meta][]*object.Meta
}

func (t trial) score() int { return len(t.linked) + t.likely }

func (t *trial) weigh(m *object.Meta, owners link.Owners, p *config.Policy, policies *config.Set) {
	ownership, belongs := link.OwnershipOf(m, owners[0], owners, policies)
	switch {
	case belongs && ownership.Evidence != v1alpha1.EvidenceRule:
	case !p.RuleCovers(m.Resource.GroupKind()):
		t.kept = append(t.kept, unnamed(m))
	case !belongs:
	case ownership.Against == "":
		t.linked = append(t.linked, about(m, report.Dependent, ""))
	default:
		f := explained(m, link.Explain(ownership.Against, m, owners[0].Meta))
		if ownership.Against != v1alpha1.ReasonCreatorUnknown && ownership.Against != v1alpha1.ReasonSeveralOwners {
			t.kept = append(t.kept, f)
			return
		}
		t.doubted = append(t.doubted, f)
		owner := owners[0].Meta
		byProgram := slices.ContainsFunc(m.Managers, func(w object.Manager) bool { return config.OperatorManager(w.Name) })
		switch {
		case !byProgram:
		case len(link.OperatorManagers(owner)) == 0:
			t.likely++
		case ownership.Against == v1alpha1.ReasonCreatorUnknown && len(owners) == 1 && link.LooksMadeByOperator(m, owner):
			t.likely++
			t.adoptable[owner] = append(t.adoptable[owner], m)
		}
	}
}

type trials struct {
	*Sample
	operators string
	// byKey has the owners and their neighbours.
	byKey map[object.Key]*object.Meta
}

func newTrials(s *Sample, operators string) *trials {
	t := &trials{Sample: s, operators: operators, byKey: map[object.Key]*object.Meta{}}
	for _, m := range slices.Concat(s.Neighbours, s.Owners) {
		t.byKey[m.Key()] = m
	}
	return t
}

// owner returns the owner of a name that a rule on an object could mean, or nil.
func (t *trials) owner(beside *object.Meta, name string) *object.Meta {
	key := object.Key{Kind: t.Policy.Resource.GroupKind(), Name: name}
	if t.Policy.Resource.Namespaced {
		key.Namespace = beside.Namespace
	}
	return t.byKey[key]
}

// best tries each label that holds an owner's name, and the patterns of the
// names that do. A label wins a tie, since it also fits objects yet to come.
func (t *trials) best() (best trial) {
	labels, patterns := map[string]int{}, map[string]int{}
	owners := map[string]map[*object.Meta]bool{}
	for _, m := range t.Neighbours {
		for key, value := range m.Labels.All() {
			if owner := t.owner(m, value); owner != nil {
				if labels[key]++; owners[key] == nil {
					owners[key] = map[*object.Meta]bool{}
				}
				owners[key][owner] = true
			}
		}
		if pattern := t.patternOf(m); pattern != "" {
			patterns[pattern]++
		}
	}
	consider := func(next trial) {
		// A constant label that happens to be one owner's name would give it the others' objects too.
		if next.score() > 0 && cmp.Or(len(owners[next.value])-len(owners[best.value]), next.score()-best.score(), len(best.doubted)-len(next.doubted)) > 0 {
			best = next
		}
	}
	for _, label := range commonest(labels) {
		consider(t.try(v1alpha1.OwnerLabelKey, label))
	}
	useful := slices.DeleteFunc(commonest(patterns), func(pattern string) bool { return t.try(v1alpha1.DependentNamesKey, pattern).score() == 0 })
	if byName := t.try(v1alpha1.DependentNamesKey, strings.Join(useful, ",")); byName.score() > best.score() {
		best = byName
	}
	return best
}

// patternOf puts {name} in place of the longest run of words that is an owner's name.
func (t *trials) patternOf(m *object.Meta) (pattern string) {
	longest := 0
	for start := range len(m.Name) {
		for end := len(m.Name); end-start > longest && config.WordBoundary(m.Name, start); end-- {
			if config.WordBoundary(m.Name, end) && t.owner(m, m.Name[start:end]) != nil {
				longest, pattern = end-start, m.Name[:start]+"{name}"+m.Name[end:]
			}
		}
	}
	if _, err := config.ParsePattern(pattern); err != nil || strings.Contains(pattern, "*") {
		return ""
	}
	return pattern
}

func (t *trials) try(key, value string) trial {
	definition := *t.Policy.Definition
	definition.Annotations = map[string]string{
		v1alpha1.ModeKey: string(v1alpha1.ModeEnforce), v1alpha1.OperatorKey: t.operators, key: value,
		v1alpha1.ExtraDependentsKey: strings.Join(t.Policy.ExtraDependents, ","),
	}
	policies := config.NewSet(config.Options{}, []*config.Definition{&definition}, t.Policies.Catalog())
	p := policies.Named(definition.Name())
	result := trial{key: key, value: value, seen: map[*object.Meta]bool{}, adoptable: map[*object.Meta][]*object.Meta{}}
	if !p.HasRule() {
		return result
	}
	for _, m := range t.Neighbours {
		var owners link.Owners
		for _, name := range link.RuleNames(&p.Settings, m) {
			if owner := t.owner(m, name); owner != nil && !m.Controlled() {
				owners = append(owners, link.Owner{Meta: owner})
			}
		}
		if len(owners) == 0 {
			continue
		}
		for _, key := range link.SetsOf(m, link.OwnerHints(m, policies)) {
			if set := t.byKey[key]; set != nil {
				owners = append(owners, link.Owner{Meta: set})
			}
		}
		result.seen[m] = true
		result.weigh(m, owners, p, policies)
	}
	return result
}

func commonest(counts map[string]int) []string {
	const most = 20
	keys := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
	return keys[:min(len(keys), most)]
}
