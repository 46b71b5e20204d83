package config

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/google/cel-go/cel"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/cel/environment"
	"k8s.io/utils/lru"

	"sexton.dev/sexton/internal/object"
)

// defaultProtectIf is the default of protect-if. It must not fail on any spec, since a failure protects.
var defaultProtectIf = newCondition(`has(self.spec) && type(self.spec) == map && (
	self.spec.?terminationPolicy.orValue('') == 'DoNotTerminate' ||
	[self.spec, self.spec.?forProvider.orValue(null)].exists(fields, type(fields) == map &&
		['deletionProtection', 'terminationProtection'].exists(name, name in fields && (fields[name] == true ||
			type(fields[name]) == string && fields[name].lowerAscii() in ['true', 'enabled']))))`)

// Condition is a CEL expression over one object, self. It is safe for concurrent use.
type Condition struct {
	text string
	// program compiles the expression at its first use.
	program func() (cel.Program, error)
}

const selfVariable = "self"

// String is the expression as it was written, and empty for none.
func (c *Condition) String() string {
	if c == nil {
		return ""
	}
	return c.text
}

// Eval evaluates the expression, within Kubernetes' cost limit for one call.
// A nil Condition is false. An error is one short line.
func (c *Condition) Eval(self map[string]any) (bool, error) {
	if c == nil {
		return false, nil
	}
	program, err := c.program()
	if err != nil {
		return false, err
	}
	result, _, err := program.Eval(map[string]any{selfVariable: self})
	if err != nil {
		return false, errors.New(oneLine(err.Error()))
	}
	value, isBool := result.Value().(bool)
	if !isBool {
		return false, fmt.Errorf("the result is of type %s, not bool", result.Type().TypeName())
	}
	return value, nil
}

// celEnvironment is built at first use, which a Sexton with no owners never reaches.
// Its version is fixed so that an upgrade of the library changes no expression's meaning.
var celEnvironment = sync.OnceValues(func() (*cel.Env, error) {
	base := environment.MustBaseEnvSet(version.MajorMinor(1, 37))
	return base.NewExpressionsEnv().Extend(cel.Variable(selfVariable, cel.DynType))
})

// compilations caches compiled expressions, because a change to any CRD has the settings of every CRD read again.
var compilations = lru.New(256)

type compilation struct {
	condition *Condition
	err       error
}

// parseCondition returns nil for blank text.
func parseCondition(text string) (*Condition, error) {
	text = strings.TrimSpace(text)
	if text == "" {
		return nil, nil
	}
	cached, _ := compilations.Get(text)
	known, found := cached.(compilation)
	if !found {
		known.condition = newCondition(text)
		_, known.err = known.condition.program()
		compilations.Add(text, known)
	}
	return known.condition, known.err
}

func newCondition(text string) *Condition {
	return &Condition{text: text, program: sync.OnceValues(func() (cel.Program, error) { return compile(text) })}
}

func compile(text string) (cel.Program, error) {
	env, err := celEnvironment()
	if err != nil {
		return nil, fmt.Errorf("preparing CEL: %w", err)
	}
	ast, issues := env.Compile(text)
	if errs := issues.Errors(); len(errs) > 0 {
		first := errs[0]
		return nil, fmt.Errorf("the CEL expression does not compile%s: %s", position(first), oneLine(first.Message))
	}
	if result := ast.OutputType(); !result.IsAssignableType(cel.BoolType) {
		return nil, fmt.Errorf("the CEL expression is of type %s, not bool", oneLine(result.String()))
	}
	program, err := env.Program(ast)
	if err != nil {
		return nil, fmt.Errorf("the CEL expression does not compile: %s", oneLine(err.Error()))
	}
	return program, nil
}

func position(err *cel.Error) string {
	if err.Location.Line() < 1 {
		return ""
	}
	return fmt.Sprintf(" at %d:%d", err.Location.Line(), err.Location.Column()+1)
}

// oneLine makes a message that may quote user text short and free of control characters.
func oneLine(message string) string {
	const maxLength = 120
	var line strings.Builder
	for _, r := range message {
		switch {
		case line.Len() >= maxLength:
			return line.String() + "..."
		case strconv.IsPrint(r):
			line.WriteRune(r)
		default:
			line.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return line.String()
}

// Keeps reports whether keep-if spares an owner's dependents. They are spared
// unless this very expression was evaluated on the owner, with the result false.
func (p *Policy) Keeps(owner *object.Meta) bool {
	return p.KeepIf != nil && owner.FalseKeepIf != p.KeepIf.String()
}

// WritesReferences reports whether Sexton may add and repair owner references.
// Kubernetes would follow one whatever keep-if says.
func (p *Policy) WritesReferences() bool { return p.InjectOwnerReferences && p.KeepIf == nil }
