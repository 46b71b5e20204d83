package config

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

// Limits on what one setting may hold.
const (
	maxValueLength = 8192
	maxListLength  = 64
	maxWorkers     = 256
	maxDuration    = 3650 * day
	day            = 24 * time.Hour
)

// Deadline is how long a clock may run.
type Deadline time.Duration

// Never is the Deadline that does not pass.
const Never Deadline = math.MaxInt64

func (d Deadline) String() string {
	if d == Never {
		return "never"
	}
	return formatDuration(time.Duration(d))
}

// formatDuration writes 15m for 15m0s, as people do in a setting.
func formatDuration(d time.Duration) string {
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// Account is a ServiceAccount.
type Account struct{ Namespace, Name string }

const accountPrefix = "system:serviceaccount:"

func (a Account) String() string { return a.Namespace + "/" + a.Name }

// Username is the account as the API server authenticates it.
func (a Account) Username() string { return accountPrefix + a.Namespace + ":" + a.Name }

// AccountOf returns the ServiceAccount that a user name stands for.
func AccountOf(username string) (Account, bool) {
	rest, isAccount := strings.CutPrefix(username, accountPrefix)
	namespace, name, _ := strings.Cut(rest, ":")
	return Account{namespace, name}, isAccount && object.ValidNamespace(namespace) && object.ValidName(name)
}

// ParseAccount reads NAMESPACE/NAME or system:serviceaccount:NAMESPACE:NAME.
func ParseAccount(text string) (Account, error) {
	username := text
	if namespace, name, found := strings.Cut(text, "/"); found {
		username = Account{namespace, name}.Username()
	}
	account, ok := AccountOf(username)
	if !ok {
		return Account{}, fmt.Errorf("%s is not a ServiceAccount: write NAMESPACE/NAME", quote(text))
	}
	return account, nil
}

// ParseMode reads a mode in any letter case.
func ParseMode(text string) (v1alpha1.Mode, error) {
	switch mode := v1alpha1.Mode(normalize(text)); mode {
	case v1alpha1.ModeEnforce, v1alpha1.ModeAudit, v1alpha1.ModeOff:
		return mode, nil
	case "false": // What YAML 1.1, and so Helm, makes of an unquoted off.
		return v1alpha1.ModeOff, nil
	}
	return "", fmt.Errorf("%s is not a mode: write enforce, audit or off", quote(text))
}

func parseBool(text string) (bool, error) {
	switch normalize(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%s is neither true nor false", quote(text))
}

// Injection says when owners get Sexton's finalizer.
type Injection string

// The values of inject-finalizer.
const (
	// InjectAuto keeps Sexton's finalizer from coming before an operator's, or from outlasting it for no purpose.
	InjectAuto   Injection = "auto"
	InjectAlways Injection = "true"
	InjectNever  Injection = "false"
)

func parseInjection(text string) (Injection, error) {
	if Injection(normalize(text)) == InjectAuto {
		return InjectAuto, nil
	}
	always, err := parseBool(text)
	switch {
	case err != nil:
		return "", fmt.Errorf("%s is not one of auto, true and false", quote(text))
	case always:
		return InjectAlways, nil
	}
	return InjectNever, nil
}

// ParseDuration reads a Go duration that may also have days and spaces, such as 1d 12h.
func ParseDuration(text string) (time.Duration, error) {
	rest := strings.Join(strings.Fields(normalize(text)), "")
	bad := fmt.Errorf("%s is not a duration: write it like 90s, 15m, 1h or 1d", quote(text))
	if strings.Contains(text, "M") {
		return 0, fmt.Errorf("%s could mean minutes or months: write m for minutes, or d for days", quote(text))
	}
	var days float64
	if number, after, found := strings.Cut(rest, "d"); found {
		parsed, err := strconv.ParseFloat(number, 64)
		if err != nil || strings.Trim(number, "0123456789.") != "" {
			return 0, bad
		}
		days = parsed
		rest = after
		if rest == "" {
			rest = "0"
		}
	}
	duration, err := time.ParseDuration(rest)
	if err != nil || duration < 0 {
		return 0, bad
	}
	if days*float64(day)+float64(duration) > float64(maxDuration) {
		return 0, fmt.Errorf("%s is longer than the limit of %dd", quote(text), maxDuration/day)
	}
	return time.Duration(days*float64(day)) + duration, nil
}

func parseDeadline(text string) (Deadline, error) {
	if normalize(text) == Never.String() {
		return Never, nil
	}
	if normalize(text) == "0" {
		return 0, errors.New(`"0" could mean either: write never, or 0s`)
	}
	duration, err := ParseDuration(text)
	return Deadline(duration), err
}

func parsePeriod(text string) (time.Duration, error) {
	duration, err := ParseDuration(text)
	if err == nil && duration < time.Second {
		return 0, fmt.Errorf("%s is shorter than the minimum of 1s", quote(text))
	}
	return duration, err
}

// ParseWorkers reads a number of workers.
func ParseWorkers(text string) (int, error) {
	workers, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || workers < 1 || workers > maxWorkers {
		return 0, fmt.Errorf("%s is not a number from 1 to %d", quote(text), maxWorkers)
	}
	return workers, nil
}

// listOf makes a parser for entries that are separated by commas, spaces or line breaks.
func listOf[T any](parse func(string) (T, error)) func(string) ([]T, error) {
	return func(text string) ([]T, error) {
		entries := strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
		if len(entries) > maxListLength {
			return nil, fmt.Errorf("%d entries are more than the limit of %d", len(entries), maxListLength)
		}
		var list []T
		for _, entry := range entries {
			value, err := parse(entry)
			if err != nil {
				return nil, err
			}
			list = append(list, value)
		}
		return list, nil
	}
}

// Limit is how many owners of a kind may be released in any one period. The zero Limit is none.
type Limit struct {
	Count  int
	Period time.Duration
}

// maxLimit bounds Limit.Count, because each release keeps its record for the period, whatever --max-records says.
const maxLimit = 10_000

func (l Limit) String() string { return fmt.Sprintf("%d/%s", l.Count, formatDuration(l.Period)) }

// parseLimit reads 5/1h or 5/h. An empty value takes away an earlier layer's limit.
func parseLimit(text string) (Limit, error) {
	if normalize(text) == "" {
		return Limit{}, nil
	}
	number, period, found := strings.Cut(text, "/")
	count, err := strconv.Atoi(strings.TrimSpace(number))
	switch {
	case !found || err != nil || count < 0:
		return Limit{}, fmt.Errorf("%s is not a limit: write COUNT/PERIOD, such as 5/1h", quote(text))
	case count == 0:
		return Limit{}, fmt.Errorf("%s could mean no limit or no release: leave it empty, or set %s to false",
			quote(text), v1alpha1.ReleaseFinalizersKey)
	case count > maxLimit:
		return Limit{}, fmt.Errorf("%s allows more than the most, which is %d", quote(text), maxLimit)
	}
	period = strings.TrimSpace(period)
	if slices.Contains([]string{"s", "m", "h", "d"}, normalize(period)) {
		period = "1" + period
	}
	duration, err := parsePeriod(period)
	return Limit{count, duration}, err
}

// Guard is the answer to deleting an operator while owners still hold its finalizer.
type Guard string

// The values of guard-operator.
const (
	GuardOff    Guard = "off"
	GuardAuto   Guard = "auto"
	GuardWarn   Guard = "warn"
	GuardRefuse Guard = "refuse"
)

func parseGuard(text string) (Guard, error) {
	switch guard := Guard(normalize(text)); guard {
	case GuardAuto, GuardOff, GuardWarn, GuardRefuse:
		return guard, nil
	case "false": // What YAML 1.1, and so Helm, makes of an unquoted off.
		return GuardOff, nil
	}
	return "", fmt.Errorf("%s is not one of auto, warn, refuse and off", quote(text))
}

func parseLabelKey(text string) (string, error) {
	key := strings.Trim(text, ", \t\r\n")
	if key != "" && len(validation.IsQualifiedName(key)) > 0 {
		return "", fmt.Errorf("%s is not a label key: give one key, without a value", quote(text))
	}
	return key, nil
}

var (
	fieldPath   = regexp.MustCompile(`^(\.[A-Za-z_][A-Za-z0-9_-]*)+$`)
	spacedEqual = regexp.MustCompile(`\s*=\s*`)
)

func parseOwnedByList(text string) ([]OwnedBy, error) {
	return listOf(parseOwnedBy)(spacedEqual.ReplaceAllString(text, "="))
}

func parseOwnedBy(text string) (OwnedBy, error) {
	crd, path, _ := strings.Cut(text, "=")
	entry := OwnedBy{CRD: normalize(crd), Path: "." + strings.TrimPrefix(path, ".")}
	if !validCRDName(entry.CRD) || !fieldPath.MatchString(entry.Path) {
		return OwnedBy{}, fmt.Errorf("%s is not of the form PLURAL.GROUP=.path.to.field", quote(text))
	}
	return entry, nil
}

func validCRDName(name string) bool { return object.ValidName(name) && strings.Contains(name, ".") }

func parseResourceName(text string) (string, error) {
	if name := normalize(text); object.ValidName(name) {
		return name, nil
	}
	return "", errors.New(quote(text) + " is not a resource name")
}

var errTooLong = errors.New("the value is longer than the limit of " + strconv.Itoa(maxValueLength) + " bytes")

// normalize lets a value be typed in any letter case, with any space around it.
func normalize(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

// quote makes user text short and free of control characters.
func quote(text string) string {
	const maxLength = 80
	if len(text) > maxLength {
		return strconv.Quote(text[:maxLength]) + "..."
	}
	return strconv.Quote(text)
}
