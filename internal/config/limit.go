package config

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
)

// Limit is how many owners of a kind may be released in any one period. The zero Limit is none.
type Limit struct {
	Count  int
	Period time.Duration
}

// Each release keeps its record for the period, whatever --max-records says.
const maxLimit = 10_000

func (l Limit) String() string { return fmt.Sprintf("%d/%s", l.Count, l.Period) }

// parseLimit reads 5/1h or 5/h. An empty value takes away an earlier layer's limit.
func parseLimit(text string) (Limit, error) {
	if fold(text) == "" {
		return Limit{}, nil
	}
	number, period, found := strings.Cut(text, "/")
	count, err := strconv.Atoi(strings.TrimSpace(number))
	switch {
	case !found || err != nil || count < 0:
		return Limit{}, fmt.Errorf("%s is not a limit: write COUNT/PERIOD, such as 5/1h", quote(text))
	case count == 0:
		return Limit{}, fmt.Errorf("%s could mean no limit or no release: leave it empty, or set %s to false", quote(text), v1alpha1.ReleaseFinalizersKey)
	case count > maxLimit:
		return Limit{}, fmt.Errorf("%s allows more than the most, which is %d", quote(text), maxLimit)
	}
	if period = strings.TrimSpace(period); slices.Contains([]string{"s", "m", "h", "d"}, fold(period)) {
		period = "1" + period
	}
	duration, err := parsePeriod(period)
	return Limit{count, duration}, err
}
