package task

import "harnessgateway/spawn"

// Urgent is the lowest priority that never waits for company: in a batch, or for a sync.
const Urgent = 8

// Cancelling reports whether the task's peer is to be told that it has been cancelled.
func (r *Record) Cancelling() bool { return r.Phase() == Stub && r.Withdrawn == spawn.CodeCancelled }

// Urgency is the priority at which the link sends what it has for the task. A cancellation is
// small, and worth little behind a backlog.
func (r *Record) Urgency() int {
	if r.Cancelling() {
		return spawn.MaxPriority
	}
	return r.Priority()
}
