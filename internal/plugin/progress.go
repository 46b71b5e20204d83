package plugin

import (
	"fmt"
	"io"
	"os"
	"time"

	"k8s.io/utils/clock"
)

// A progress is a line on stderr that appears only once the work has taken a while.
// A terminal gets it rewritten in place; a log gets a new one now and then.
type progress struct {
	w       io.Writer
	clock   clock.PassiveClock
	inPlace bool
	next    time.Time
	shown   bool
}

func (a *app) newProgress() *progress {
	_, inPlace := terminal(a.ErrOut)
	p := &progress{w: a.ErrOut, clock: a.clock, inPlace: inPlace && os.Getenv("TERM") != "dumb"}
	p.next = p.clock.Now().Add(max(p.interval(), time.Second))
	return p
}

func (p *progress) interval() time.Duration {
	if p.inPlace {
		return 200 * time.Millisecond
	}
	return 5 * time.Second
}

func (p *progress) show(format string, args ...any) {
	if p.clock.Now().Before(p.next) {
		return
	}
	p.clear()
	fmt.Fprintf(p.w, format, args...)
	if p.next, p.shown = p.clock.Now().Add(p.interval()), p.inPlace; !p.inPlace {
		fmt.Fprintln(p.w)
	}
}

func (p *progress) clear() {
	if p.shown {
		fmt.Fprint(p.w, "\r\x1b[K")
	}
	p.shown = false
}
