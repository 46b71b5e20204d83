package operator

import (
	"time"

	"sexton.dev/sexton/internal/config"
)

// longestPollInterval is that of any deadline of a minute or more.
const longestPollInterval = 10 * time.Second

// PollInterval is how often the operator is looked up while a deletion waits.
func PollInterval(p *config.Policy) time.Duration {
	shortest := time.Duration(min(p.ReleaseAfter, p.ReleaseAfterDown, p.ReleaseAfterGone))
	return min(max(shortest/4, time.Second), longestPollInterval)
}
