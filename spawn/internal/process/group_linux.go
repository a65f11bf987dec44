package process

import "syscall"

// ownGroup lets one signal reach the agent's children, and ends the agent if the daemon is killed.
func ownGroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
