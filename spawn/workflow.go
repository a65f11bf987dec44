package spawn

import "time"

// Why a workflow's run fails, beside the code of a step's own task.
const (
	CodeContractViolation  Code = "CONTRACT_VIOLATION"  // a step's data does not fit its agent, or an expression failed on it
	CodeIllegalTransition  Code = "ILLEGAL_TRANSITION"  // the state schema does not allow a step's next_state
	CodeHopLimit           Code = "HOP_LIMIT"           // a chain reached no final state within max_hops
	CodeNoAgent            Code = "NO_AGENT"            // no agent can take a dynamic step, or go on with a chain
	CodeCompensationFailed Code = "COMPENSATION_FAILED" // a rollback failed, so an effect may remain
)

// RunStatus is how far a workflow's run has come.
type RunStatus string

// The statuses of a run. All but the first three are final.
const (
	RunQueued             RunStatus = "queued"
	RunRunning            RunStatus = "running"
	RunCompensating       RunStatus = "compensating"
	RunCompleted          RunStatus = "completed"
	RunFailed             RunStatus = "failed" // with nothing to roll back
	RunCompensated        RunStatus = "compensated"
	RunCompensationFailed RunStatus = "compensation_failed"
)

// StepStatus is how far a step has come.
type StepStatus string

// The statuses of a step.
const (
	StepPending        StepStatus = "pending"
	StepRunning        StepStatus = "running" // its task may still be in a queue or the outbox
	StepCompleted      StepStatus = "completed"
	StepSkipped        StepStatus = "skipped"
	StepDegraded       StepStatus = "degraded" // optional, and the run went on without its agent
	StepFailed         StepStatus = "failed"
	StepCancelled      StepStatus = "cancelled"
	StepRollingBack    StepStatus = "rolling_back"
	StepRolledBack     StepStatus = "rolled_back"
	StepRollbackFailed StepStatus = "rollback_failed"
)

// Run is a task whose type is a workflow, seen step by step.
type Run struct {
	TaskID       string    `json:"task_id"`
	Workflow     string    `json:"workflow"`
	Version      string    `json:"version,omitempty"`
	Status       RunStatus `json:"status"`
	Degraded     bool      `json:"degraded,omitempty"`
	State        string    `json:"state,omitempty"`
	Token        string    `json:"consistency_token,omitempty"`
	Origin       Origin    `json:"origin"`
	ErrorCode    Code      `json:"error_code,omitempty"`
	ErrorMessage string    `json:"error_message,omitempty"`
	Steps        []RunStep `json:"steps"`
}

// RunStep is one step of a run.
type RunStep struct {
	Name      string     `json:"name"`
	Status    StepStatus `json:"status"`
	Reason    string     `json:"reason,omitempty"`     // why it was skipped, degraded or failed
	NextState string     `json:"next_state,omitempty"` // the state that it moved to
	Tasks     []RunTask  `json:"tasks,omitempty"`      // more than one if an agent stood in for another
	Rollback  *RunTask   `json:"rollback,omitempty"`
	Output    Object     `json:"output,omitzero"` // left out of listings
}

// RunTask is a task that a run spawned, or tried to.
type RunTask struct {
	AgentType    string    `json:"agent_type"`
	TaskID       string    `json:"task_id,omitempty"`
	Status       Status    `json:"status"`
	NodeID       string    `json:"node_id,omitempty"`
	Began        time.Time `json:"began"`
	Ended        time.Time `json:"ended,omitzero"`
	ErrorCode    Code      `json:"error_code,omitempty"`
	ErrorMessage string    `json:"error_message,omitempty"`
}

// RunPage is part of a listing of runs, as Page is of tasks.
type RunPage struct {
	Runs []Run  `json:"runs"`
	Next string `json:"next"`
}

// Topology is a node's agents and workflows, and what passes between them.
type Topology struct {
	Agents    []AgentContract `json:"agents"`
	Workflows []Workflow      `json:"workflows"`
}

// AgentContract is what an agent takes and gives, as far as its schemas say, and its health.
type AgentContract struct {
	AgentType    string   `json:"agent_type"`
	Description  string   `json:"description,omitempty"`
	Capabilities []string `json:"capabilities,omitempty"`
	SendsTo      []string `json:"sends_to,omitempty"`
	Priority     int      `json:"priority"`
	Local        bool     `json:"local"`
	Healthy      bool     `json:"healthy"`
	Problem      string   `json:"problem,omitempty"`
	Takes        []Field  `json:"takes"`
	Gives        []Field  `json:"gives"`
}

// Field is a top-level field that a schema declares.
type Field struct {
	Name     string `json:"name"`
	Type     string `json:"type"`
	Required bool   `json:"required"`
}

// Workflow describes a workflow's definition.
type Workflow struct {
	Name        string         `json:"name"`
	Version     string         `json:"version,omitempty"`
	Description string         `json:"description,omitempty"`
	Steps       []WorkflowStep `json:"steps"`
	Chains      []string       `json:"chains,omitempty"` // without steps: the agents that it may call
	States      []State        `json:"states,omitempty"` // the initial one first
}

// WorkflowStep describes a step's definition.
type WorkflowStep struct {
	Name       string   `json:"name"`
	Capability string   `json:"capability,omitempty"`
	Agents     []string `json:"agents"` // for a capability, those that fit, in order of choice
	Condition  string   `json:"condition,omitempty"`
	Optional   bool     `json:"optional,omitempty"`
	Rollback   string   `json:"rollback,omitempty"`
	Needs      []Need   `json:"needs"`
}

// Need is a step that another waits for, or the run's "input", and the fields read from it.
type Need struct {
	From   string   `json:"from"`
	Fields []string `json:"fields,omitempty"`
}

// State is a state of a workflow.
type State struct {
	Name               string   `json:"name"`
	AllowedTransitions []string `json:"allowed_transitions,omitempty"`
	Final              bool     `json:"final,omitempty"`
}
