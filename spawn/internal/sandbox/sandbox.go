// Package sandbox starts an agent's process with only what its manifest and the node grant it.
// docs/sandbox.md says what an agent gets and which kernel feature holds each limit.
package sandbox

import (
	"log/slog"
	"os"

	"harnessgateway/internal/conf"
	"harnessgateway/spawn"
)

// Grant is what one permission gives an agent.
type Grant struct {
	Read    []conf.Path          `yaml:"read"`
	Write   []conf.Path          `yaml:"write"`
	Env     map[string]string    `yaml:"env"`
	Secrets map[string]conf.Path `yaml:"secrets"` // variable -> the file that holds its value
}

// Options are the node's settings, the same for every agent.
type Options struct {
	// Mode is "auto" (the default: enforce what the host can, and report the rest), "required" or "off".
	Mode string
	// Hidden are files and folders that no agent may reach, even inside its own or a granted folder.
	Hidden []string
	// API are the daemon's own listeners (host:port), which no agent may reach.
	API []string
	// Proxy is the URL of an upstream proxy for Restricted agents.
	Proxy string
	Log   *slog.Logger
}

// Limit says whether this host enforces one kind of limit.
type Limit struct {
	Name     string `json:"name"`
	Enforced bool   `json:"enforced"`
	Reason   string `json:"reason,omitempty"`
}

// Network is how much of the network an agent reaches.
type Network uint8

// From the tightest to the widest.
const (
	NoNetwork   Network = iota
	Restricted          // only Spec.Hosts
	FullNetwork         // all but the daemon's API and the CAN bus
)

// Spec describes one process.
type Spec struct {
	Command []string
	Dir     string // the agent's own folder: read-only, and its working directory
	Env     []string
	Extra   *os.File // if not nil, the agent's descriptor 3

	CPU       float64    // cores; 0 is no cap
	Memory    spawn.Size // 0 is 64Mi
	Processes int        // 0 is the default

	Grants  []Grant
	Network Network
	Hosts   []string // what Restricted allows; see CheckHost

	// Unconfined keeps only the process tree and the limits.
	Unconfined bool
}

// Exit is how a process ended.
type Exit struct {
	Status int // -1 if a signal ended it
	Signal string
	// Code is OUT_OF_MEMORY or PERMISSION_DENIED if the agent failed at one of the sandbox's limits,
	// and Reason then says at which.
	Code   spawn.Code
	Reason string
}
