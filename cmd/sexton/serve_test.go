package main

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/utils/clock"
)

// A fakeManager takes a while to stop, or fails when it is told to.
type fakeManager struct {
	stopTakes time.Duration
	fail      chan error
	stoppedAt time.Time
}

func newFakeManager(stopTakes time.Duration) *fakeManager {
	return &fakeManager{stopTakes: stopTakes, fail: make(chan error, 1)}
}

func (m *fakeManager) Start(ctx context.Context) error {
	select {
	case err := <-m.fail:
		return err
	case <-ctx.Done():
	}
	time.Sleep(m.stopTakes)
	m.stoppedAt = time.Now()
	return nil
}

func TestAdmissionStopsAfterTheControllersAndTheDelay(t *testing.T) {
	const delay = 5 * time.Second
	for _, drain := range []time.Duration{time.Second, time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			admission := newFakeManager(0)
			controllers := newFakeManager(drain)
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			signalled, _ := ctx.Deadline()

			if err := run(ctx, admission, controllers, clock.RealClock{}, delay); err != nil {
				t.Fatal(err)
			}

			if got := controllers.stoppedAt.Sub(signalled); got != drain {
				t.Errorf("the controllers stopped after %s, want %s", got, drain)
			}
			if got, want := admission.stoppedAt.Sub(signalled), max(drain, delay); got != want {
				t.Errorf("admission stopped after %s, want %s", got, want)
			}
		})
	}
}

func TestFailureOfEitherManagerEndsSextonWithoutTheDelay(t *testing.T) {
	for failing := range 2 {
		synctest.Test(t, func(t *testing.T) {
			managers := []*fakeManager{newFakeManager(0), newFakeManager(0)}
			failure := errors.New("failed")
			managers[failing].fail <- failure
			began := time.Now()

			err := run(t.Context(), managers[0], managers[1], clock.RealClock{}, time.Hour)

			if !errors.Is(err, failure) || time.Since(began) > 0 {
				t.Errorf("got %v after %s", err, time.Since(began))
			}
		})
	}
}

func TestPortThatIsTakenStopsTheStartAndNamesItsFlag(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	const allOff = "--webhook-bind-address=0 --health-probe-bind-address=0 --metrics-bind-address=0 "
	for _, flag := range []string{"--webhook-bind-address", "--health-probe-bind-address", "--metrics-bind-address"} {
		o, err := parse(allOff + flag + "=" + listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		if err := checkAddresses(t.Context(), o); err == nil || !strings.HasPrefix(err.Error(), flag+": ") {
			t.Errorf("%s: got %v", flag, err)
		}
	}
}

func TestConnectionsAreClosedOnlyOnceSextonIsStopping(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	handler := closeConnectionsAfter(ctx, http.NotFoundHandler())
	for _, want := range []string{"", "close"} {
		recorder := httptest.NewRecorder()
		handler.ServeHTTP(recorder, httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", nil))
		if got := recorder.Header().Get("Connection"); got != want {
			t.Errorf("got Connection %q, want %q", got, want)
		}
		stop()
	}
}
