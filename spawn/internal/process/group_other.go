//go:build !linux

package process

import "syscall"

// ownGroup lets one signal reach the agent's children.
func ownGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
