// Package process runs a `once` agent: one process for one attempt at one task.
package process

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"

	"harnessgateway/spawn"
)

// Attempt is one run of an agent.
type Attempt struct {
	Command []string
	Dir     string
	Env     []string
	Input   []byte
	Timeout time.Duration
	// Started is called with the process id while the agent runs.
	Started func(pid int)
}

// Outcome is how an attempt ended. Code is empty if the agent exited with 0.
type Outcome struct {
	Stdout   []byte
	Stderr   string // the tail
	Code     spawn.Code
	Reason   string
	Duration time.Duration
}

const stderrTail = 4 << 10

// inherited is all that an agent sees of the daemon's environment, which may hold secrets.
var inherited = []string{"PATH", "HOME", "LANG", "TZ", "TMPDIR"}

var (
	errTimeout = errors.New("timeout")
	errFlood   = errors.New("the output is larger than 16 MiB")
)

// Run runs the attempt to its end, and leaves no process of its group behind. If ctx ends first,
// the outcome means nothing.
func Run(ctx context.Context, a Attempt) Outcome {
	// The kernel ties the parent-death signal to the thread that forked.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	stdout, stderr := &capped{full: func() { stop(errFlood) }}, new(tail)
	cmd := exec.CommandContext(ctx, a.Command[0], a.Command[1:]...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = a.Dir, a.Env, ownGroup()
	for _, name := range inherited {
		if value, ok := os.LookupEnv(name); ok {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(a.Input), stdout, stderr
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = 2 * time.Second // a child left behind may hold the pipes open

	if err := cmd.Start(); err != nil {
		return Outcome{Code: spawn.CodeAgentCrashed, Reason: "the agent did not start: " + err.Error()}
	}
	start := time.Now()
	timer := time.AfterFunc(a.Timeout, func() { stop(errTimeout) })
	defer timer.Stop()
	// Recording the start may wait for the disk, which must not count as the agent's time.
	recorded := make(chan struct{})
	go func() {
		defer close(recorded)
		a.Started(cmd.Process.Pid)
	}()
	_ = cmd.Wait() // the process state and the context's cause say more
	cause := context.Cause(ctx)
	out := Outcome{Stdout: stdout.data, Stderr: stderr.String(), Duration: time.Since(start)}
	_ = cmd.Cancel() // usually nothing is left to kill
	<-recorded

	switch state := cmd.ProcessState; {
	case errors.Is(cause, errFlood):
		out.Code, out.Reason = spawn.CodeInvalidOutput, errFlood.Error()
	case state.Success():
	case errors.Is(cause, errTimeout):
		out.Code, out.Reason = spawn.CodeTimeout, fmt.Sprintf("the agent did not finish within %v", a.Timeout)
	case state.Exited():
		out.Code, out.Reason = spawn.CodeBusinessError, fmt.Sprintf("the agent exited with status %d", state.ExitCode())
		if last := stderr.lastLine(); last != "" {
			out.Reason += fmt.Sprintf(": %.200s", last)
		}
	default:
		out.Code, out.Reason = spawn.CodeAgentCrashed, "the agent died of "+state.String()
	}
	return out
}

type capped struct {
	data []byte
	full func()
}

func (c *capped) Write(p []byte) (int, error) {
	if len(c.data)+len(p) > spawn.MaxSize {
		c.full()
		return 0, errFlood
	}
	c.data = append(c.data, p...)
	return len(p), nil
}

type tail struct{ data []byte }

func (t *tail) Write(p []byte) (int, error) {
	t.data = append(t.data, p...)
	t.data = t.data[max(0, len(t.data)-stderrTail):]
	return len(p), nil
}

func (t *tail) String() string { return strings.ToValidUTF8(string(t.data), "?") }

func (t *tail) lastLine() string {
	text := strings.TrimSpace(t.String())
	return text[strings.LastIndexByte(text, '\n')+1:]
}
