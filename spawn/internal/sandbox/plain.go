package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Sandbox starts agents.
type Sandbox struct{}

// New probes the host.
func New(o Options) (*Sandbox, error) {
	if o.Mode == "required" {
		return nil, errors.New("the sandbox is required, but this host enforces no limits")
	}
	return &Sandbox{}, nil
}

// Report says which limits this host enforces.
func (*Sandbox) Report() []Limit {
	return []Limit{{Name: "files", Reason: "agents only get a process group"}}
}

// Close releases what New took.
func (*Sandbox) Close() {}

// CheckHost validates one entry of Spec.Hosts.
func CheckHost(dependency string) error {
	if dependency == "" || strings.ContainsAny(dependency, " \t\r\n") {
		return fmt.Errorf("%q is not a host, a host:port, a URL or *.domain", dependency)
	}
	return nil
}

// Process is a running agent.
type Process struct {
	cmd  *exec.Cmd
	wait func() Exit
}

// Start starts an agent. A nil file is the null device; the caller still closes the others.
func (*Sandbox) Start(spec Spec, stdin, stdout, stderr *os.File) (*Process, error) {
	scratch, err := os.MkdirTemp("", "harness-agent-")
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(spec.Command[0], spec.Command[1:]...)
	cmd.Dir, cmd.SysProcAttr = spec.Dir, &syscall.SysProcAttr{Setpgid: true}
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + scratch, "TMPDIR=" + scratch}, spec.Env...)
	if stdin != nil {
		cmd.Stdin = stdin
	}
	if stdout != nil {
		cmd.Stdout = stdout
	}
	if stderr != nil {
		cmd.Stderr = stderr
	}
	if spec.Extra != nil {
		cmd.ExtraFiles = []*os.File{spec.Extra}
	}
	if err := cmd.Start(); err != nil {
		_ = os.RemoveAll(scratch)
		return nil, err
	}
	p := &Process{cmd: cmd}
	p.wait = sync.OnceValue(func() Exit {
		_ = cmd.Wait()
		p.Kill()
		_ = os.RemoveAll(scratch)
		status := cmd.ProcessState.Sys().(syscall.WaitStatus)
		if status.Signaled() {
			return Exit{Status: -1, Signal: unix.SignalName(status.Signal())}
		}
		return Exit{Status: status.ExitStatus()}
	})
	return p, nil
}

// PID is the process id as the daemon sees it.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Kill ends the whole process tree.
func (p *Process) Kill() { _ = syscall.Kill(-p.PID(), syscall.SIGKILL) }

// Wait waits for the agent, and leaves none of its processes behind.
func (p *Process) Wait() Exit { return p.wait() }

// Explain sets Code if the end of a failed agent's stderr shows that the sandbox refused it a file.
func (e Exit) Explain(stderr string) Exit {
	if e.Status != 0 && e.Code == "" && strings.Contains(strings.ToLower(stderr), "permission denied") {
		e.Code, e.Reason = "PERMISSION_DENIED", "the agent was refused a file"
	}
	return e
}
