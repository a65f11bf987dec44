package spawn

// SandboxLimit says whether a node enforces one of the limits on its agents.
type SandboxLimit struct {
	Name     string       `json:"name"` // such as memory, files or network
	Enforced bool         `json:"enforced"`
	Cause    SandboxCause `json:"cause,omitempty"`  // if it is not
	Reason   string       `json:"reason,omitempty"` // the cause and what follows from it, for people
}

// SandboxCause is why a limit is not enforced. A later release may add causes.
type SandboxCause string

// The causes.
const (
	CauseOff            SandboxCause = "off" // by the node's configuration
	CauseNotLinux       SandboxCause = "not_linux"
	CauseNoCgroup       SandboxCause = "no_cgroup"     // it is not mounted, or lacks the controller
	CauseNotDelegated   SandboxCause = "not_delegated" // the daemon's user may not write its cgroup
	CauseNoNamespaces   SandboxCause = "no_namespaces"
	CauseNoLandlock     SandboxCause = "no_landlock"
	CauseNoSeccomp      SandboxCause = "no_seccomp"
	CauseNoConnectCheck SandboxCause = "no_connect_check" // the daemon cannot make an agent's connections for it
	CauseProcCovered    SandboxCause = "proc_covered"     // parts of /proc are, so no new one can be mounted
	CauseNoFixedPort    SandboxCause = "no_fixed_port"    // the API listens on port 0
)
