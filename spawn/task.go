package spawn

import "time"

// Status is how far a task has come.
type Status string

// The statuses, in order. Completed and Failed are final.
const (
	Requested Status = "requested"
	Assigned  Status = "assigned"
	Started   Status = "started"
	Completed Status = "completed"
	Failed    Status = "failed"
)

// Final reports whether a task with this status will never change again.
func (s Status) Final() bool { return s == Completed || s == Failed }

// EventType returns the type of the event that leads to this status, such as spawn.started.
func (s Status) EventType() string { return "spawn." + string(s) }

// Task is an accepted request and what has become of it.
type Task struct {
	TaskID    string `json:"task_id"`
	AgentType string `json:"agent_type"`
	Status    Status `json:"status"`
	// RequestedType is the request's agent_type, where a route has changed it.
	RequestedType string      `json:"requested_type,omitempty"`
	Route         string      `json:"route,omitempty"`          // the rule that placed it
	RunAs         string      `json:"run_as,omitempty"`         // the agent that ran last, if not AgentType
	Parent        string      `json:"parent_task_id,omitempty"` // the workflow run or the agent's task that spawned it
	RetryOf       string      `json:"retry_of,omitempty"`       // the failed task that it repeats
	RetriedAs     string      `json:"retried_as,omitempty"`     // the task that repeats it
	NodeID        string      `json:"node_id,omitempty"`
	TraceID       TraceID     `json:"trace_id"`
	ParentSpanID  SpanID      `json:"parent_span_id,omitzero"` // from the caller's traceparent
	Origin        Origin      `json:"origin"`
	Constraints   Constraints `json:"constraints"`
	Extensions    []string    `json:"extensions,omitempty"`
	// InputData is nil once a full outbox has taken back its room.
	InputData    Object  `json:"input_data"`
	Output       Object  `json:"output,omitzero"`
	ErrorCode    Code    `json:"error_code,omitempty"`
	ErrorMessage string  `json:"error_message,omitempty"`
	RetryCount   int     `json:"retry_count"`
	Events       []Event `json:"events"`
}

// Event is one step in a task's life. Beside the first five fields, it has those of its type.
type Event struct {
	Type      string    `json:"type"`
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

// The values of Event.Omitted.
const (
	OmittedEncrypted = "encrypted"
	OmittedSize      = "size"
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

// Filter selects tasks. The zero value selects the newest DefaultLimit.
type Filter struct {
	Status       Status
	AgentType    string
	Vehicle      string    // the task arose on it, or was sent to it
	Since, Until time.Time // on the origin's time: Since is included, Until is not
	Limit        int       // up to MaxLimit
	Next         string    // from the page before
}

// Bounds of Filter.Limit.
const (
	DefaultLimit = 100
	MaxLimit     = 1000
)

// Page is part of a listing, newest first. It may be short; only an empty Next ends the listing.
type Page struct {
	Tasks []Task `json:"tasks"`
	Next  string `json:"next"`
}
