package spawn

import "time"

// Event is one step in a task's life. Beside the first five fields, it has those of its type.
type Event struct {
	Type      string    `json:"type"` // a Status's EventType, or EventGap
	TaskID    string    `json:"task_id"`
	AgentType string    `json:"agent_type"`
	Time      time.Time `json:"time"`
	TraceID   TraceID   `json:"trace_id"`

	// spawn.requested
	InputData   Object       `json:"input_data,omitzero"`
	Constraints *Constraints `json:"constraints,omitempty"`
	Extensions  []string     `json:"extensions,omitempty"`

	// spawn.assigned
	NodeID    string `json:"node_id,omitempty"`
	QueueTime *int64 `json:"queue_time,omitempty"` // milliseconds

	// spawn.started
	PID       int        `json:"pid,omitempty"`
	StartTime *time.Time `json:"start_time,omitempty"`
	RunAs     string     `json:"run_as,omitempty"` // a fallback agent, or the version that the other node chose

	// spawn.completed
	Output     Object `json:"output,omitzero"`
	DurationMS *int64 `json:"duration_ms,omitempty"`

	// spawn.failed
	ErrorCode    Code    `json:"error_code,omitempty"`
	ErrorMessage string  `json:"error_message,omitempty"`
	StackTrace   *string `json:"stack_trace,omitempty"` // the tail of the agent's stderr
	RetryCount   *int    `json:"retry_count,omitempty"`

	// Omitted says why an event on NATS lacks its input_data, its output or its failure's texts.
	Omitted string `json:"omitted,omitempty"`
}

// The values of Event.Omitted, and of omitted in a sink's record.
const (
	OmittedEncrypted = "encrypted"
	OmittedSize      = "size" // only in an event
	OmittedLost      = "lost" // only in a record: the part was never sent, or is no longer readable
)

// Notice is an event and its place in a stream.
type Notice struct {
	Cursor string // resumes the stream after this event; a gap has none of its own
	Event  Event
}

// Oldest is the cursor before every event that is still kept.
const Oldest = "0"

// EventGap is the type of a stream's notice that events are missing here because their tasks are
// no longer kept. It belongs to no task.
const EventGap = "gap"
