// Package spawn defines the spawn protocol, in JSON and CBOR. A [Request] asks for an agent to be run.
// Once accepted it is a [Task], and each step in its life an [Event]; a refusal is an [Error].
// A workflow's task can also be seen as a [Run], and one agent hands work to another in a [Message].
//
// The packages below this one do the work: client calls a running daemon, agent turns a function
// into an agent, and scheduler runs agents inside your own program.
package spawn
