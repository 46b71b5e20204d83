package main

import (
	"fmt"
	"time"

	"sexton.dev/sexton/internal/config"
)

// duration is a flag that also takes days.
type duration struct{ time.Duration }

const day = 24 * time.Hour

func (d *duration) Set(text string) (err error) {
	d.Duration, err = config.ParseDuration(text)
	return err
}

func (d *duration) String() string {
	if d.Duration > 0 && d.Duration%day == 0 {
		return fmt.Sprintf("%dd", d.Duration/day)
	}
	return d.Duration.String()
}

func (*duration) Type() string { return "duration" }
