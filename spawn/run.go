package spawn

import "time"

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
	TaskID           string    `json:"task_id"`
	Workflow         string    `json:"workflow"`
	Version          string    `json:"version,omitempty"`
	Status           RunStatus `json:"status"`
	Degraded         bool      `json:"degraded,omitempty"`
	State            string    `json:"state,omitempty"`
	ConsistencyToken string    `json:"consistency_token,omitempty"`
	Origin           Origin    `json:"origin"`
	ErrorCode        Code      `json:"error_code,omitempty"`
	ErrorMessage     string    `json:"error_message,omitempty"`
	Steps            []RunStep `json:"steps"`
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
