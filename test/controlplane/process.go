package controlplane

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

const startTimeout = 3 * time.Minute

// Process is a child that cannot outlive this program, however that ends.
type Process struct {
	cmd     *exec.Cmd
	logPath string
	done    chan struct{}
}

// StartProcess runs a program with env added to the environment, and appends
// its output to the file logPath.
func StartProcess(path string, args, env []string, logPath string) (*Process, error) {
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, fmt.Errorf("opening the log of %s: %w", path, err)
	}
	defer log.Close()

	cmd := detached(path, args...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("starting %s: %w", path, err)
	}
	dismiss, err := startWatchdog(`kill -KILL "$0"`, strconv.Itoa(cmd.Process.Pid))
	if err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return nil, fmt.Errorf("starting the watchdog of %s: %w", path, err)
	}
	p := &Process{cmd: cmd, logPath: logPath, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		_ = cmd.Wait() // Wait reports the status.
		dismiss()
	}()
	return p, nil
}

// startWatchdog leaves a watchdog that runs a shell command, with argument as $0,
// if this program ends before it calls dismiss. The watchdog waits for its input
// to close, which works after SIGKILL and, unlike Pdeathsig, on macOS too.
func startWatchdog(command, argument string) (dismiss func(), err error) {
	cmd := detached("/bin/sh", "-c", "read -r _; "+command, argument)
	if _, err := cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}, nil
}

// detached keeps Ctrl-C from the child, so that the parent decides the order of shutdown.
func detached(path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

// PID is the process's ID.
func (p *Process) PID() int {
	return p.cmd.Process.Pid
}

// Running is false for a nil Process too.
func (p *Process) Running() bool {
	if p == nil {
		return false
	}
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Signal does nothing to a process that has ended.
func (p *Process) Signal(signal syscall.Signal) {
	if p.Running() {
		_ = p.cmd.Process.Signal(signal) // It fails only if the process has just ended.
	}
}

// Kill ends the process, if there is one, and waits for that.
func (p *Process) Kill() {
	if p.Running() {
		p.Signal(syscall.SIGKILL)
		<-p.done
	}
}

// Wait returns the exit status, or -1 if a signal ended the process.
func (p *Process) Wait(ctx context.Context) (int, error) {
	select {
	case <-p.done:
		return p.cmd.ProcessState.ExitCode(), nil
	case <-ctx.Done():
		return 0, fmt.Errorf("waiting for %s to exit: %w", p.name(), ctx.Err())
	}
}

// Await polls until check passes. It gives up at once if the process ends.
func (p *Process) Await(ctx context.Context, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-p.done:
			return fmt.Errorf("%s ended (%s):\n%s", p.name(), p.cmd.ProcessState, p.endOfLog())
		case <-ctx.Done():
			return fmt.Errorf("%s is not ready: %w\n%s", p.name(), err, p.endOfLog())
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func (p *Process) name() string {
	return filepath.Base(p.cmd.Path)
}

func (p *Process) endOfLog() string {
	log, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(log)), "\n")
	return strings.Join(lines[max(0, len(lines)-20):], "\n")
}

// These ports lie below the kernel's ephemeral range, so no outgoing
// connection can take one while its server is starting or restarting.
const firstPort, portCount = 12000, 20000

var portsGiven sync.Map

// FreeAddress returns a loopback host:port on which nothing listens, and never
// the same one twice.
func FreeAddress() (string, error) {
	var err error
	for range 100 {
		address := fmt.Sprintf("127.0.0.1:%d", firstPort+rand.IntN(portCount))
		if _, given := portsGiven.LoadOrStore(address, true); given {
			continue
		}
		var listener net.Listener
		listener, err = net.Listen("tcp", address)
		if err == nil {
			return address, listener.Close()
		}
	}
	return "", fmt.Errorf("finding a free port on loopback: %w", err)
}

// Answers is a check for [Process.Await] that passes when url answers 200.
func Answers(url string) func(context.Context) error {
	return func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("%s answers %s", url, response.Status)
		}
		return nil
	}
}
