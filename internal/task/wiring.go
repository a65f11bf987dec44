package task

import (
	"harnessgateway/internal/clock"
	"harnessgateway/internal/conf"
	"harnessgateway/spawn"
)

// Wiring is what a program gives its scheduler beyond the public configuration.
type Wiring struct {
	Store Store
	Clock *clock.Clock
	// Linked says that there is a link: to the cloud on a vehicle, to the vehicles in the cloud.
	Linked bool
	// Wake is called when the store has something new for a peer. It must not block.
	Wake func(peer string)
}

// Firing is a request that a trigger made.
type Firing struct {
	// ID is set for a firing that was journalled before its capture was complete.
	ID        string
	Trigger   string
	Request   spawn.Request
	At        clock.Stamp
	Truncated bool
}

// Use is a place in the configuration that will spawn tasks, for checking it offline.
type Use struct {
	Pos         conf.Pos
	Trigger     string
	AgentType   string
	InputKeys   []string
	Constraints spawn.Constraints
	Extensions  []string
}
