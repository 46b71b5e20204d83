package config

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"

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
	return time.Duration(d).String()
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
	switch mode := v1alpha1.Mode(fold(text)); mode {
	case v1alpha1.ModeEnforce, v1alpha1.ModeAudit, v1alpha1.ModeOff:
		return mode, nil
	case "false": // What YAML 1.1, and so Helm, makes of an unquoted off.
		return v1alpha1.ModeOff, nil
	}
	return "", fmt.Errorf("%s is not a mode: write enforce, audit or off", quote(text))
}

func parseBool(text string) (bool, error) {
	switch fold(text) {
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
	// InjectAuto keeps Sexton's finalizer from being ahead of an operator's, or the last without a job.
	InjectAuto   Injection = "auto"
	InjectAlways Injection = "true"
	InjectNever  Injection = "false"
)

func parseInjection(text string) (Injection, error) {
	if Injection(fold(text)) == InjectAuto {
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
	rest := strings.Join(strings.Fields(fold(text)), "")
	bad := fmt.Errorf("%s is not a duration: write it like 90s, 15m, 1h or 1d", quote(text))
	if strings.Contains(text, "M") {
		return 0, fmt.Errorf("%s could mean minutes or months: write m for minutes, or d for days", quote(text))
	}
	var days float64
	if number, after, found := strings.Cut(rest, "d"); found {
		var err error
		if days, err = strconv.ParseFloat(number, 64); err != nil || strings.Trim(number, "0123456789.") != "" {
			return 0, bad
		}
		if rest = after; rest == "" {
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
	if fold(text) == Never.String() {
		return Never, nil
	}
	if fold(text) == "0" {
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

var errTooLong = errors.New("the value is longer than the limit of " + strconv.Itoa(maxValueLength) + " bytes")

func fold(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

// quote makes user text short and free of control characters.
func quote(text string) string {
	const most = 80
	if len(text) > most {
		return strconv.Quote(text[:most]) + "..."
	}
	return strconv.Quote(text)
}
