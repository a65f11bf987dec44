package spawn

// Code says why a request was refused or a task failed. A later release, or a worker, may give others.
type Code string

// Why a request is refused. A task that the other end of the link refuses fails with the same code.
const (
	CodeInvalidRequest   Code = "INVALID_REQUEST"    // malformed, or a field out of range
	CodeInvalidInput     Code = "INVALID_INPUT"      // input_data breaks the type's schema
	CodeUnknownAgentType Code = "UNKNOWN_AGENT_TYPE" // no manifest has this type
	CodeNoNode           Code = "NO_NODE"            // no node can meet the constraints
	CodeKeyReused        Code = "KEY_REUSED"         // the idempotency key came with another body before
	CodeTooLarge         Code = "TOO_LARGE"          // past a size limit
	CodeQueueFull        Code = "QUEUE_FULL"         // the queue or the outbox has no room now
	CodeUnavailable      Code = "UNAVAILABLE"        // the task cannot be stored now
	CodeNotFound         Code = "NOT_FOUND"          // no such task or route
	CodeUnauthorized     Code = "UNAUTHORIZED"       // credentials are missing or wrong
	CodeExtensionFailed  Code = "EXTENSION_FAILED"   // an extension is unknown, failed or took too long
	CodeAlreadyFinished  Code = "ALREADY_FINISHED"   // the task ended before it could be cancelled
	CodeNotRetriable     Code = "NOT_RETRIABLE"      // the task has not failed, or cannot be repeated by itself
)

// Why a task fails.
const (
	CodeTimeout          Code = "TIMEOUT"           // an attempt ran past timeout_sec
	CodeOutOfMemory      Code = "OUT_OF_MEMORY"     // the agent used more than its memory
	CodePermissionDenied Code = "PERMISSION_DENIED" // the agent or the caller may not do this
	CodeInvalidOutput    Code = "INVALID_OUTPUT"    // the output is no object, too large, or breaks its schema
	CodeBusinessError    Code = "BUSINESS_ERROR"    // the agent reported a failure
	CodeAgentCrashed     Code = "AGENT_CRASHED"     // the agent could not start, or died of a signal
	CodeExpired          Code = "EXPIRED"           // it waited longer than expires_sec
	CodeEvicted          Code = "EVICTED"           // a full outbox gave its room to another task
	CodeCancelled        Code = "CANCELLED"         // a caller cancelled it
	CodeDamaged          Code = "DAMAGED"           // its stored input can no longer be read
	CodeHandoffLimit     Code = "HANDOFF_LIMIT"     // its agents passed work on too deeply, too widely or in circles
)

// Why a workflow's run fails, beside the code of a step's own task.
const (
	CodeContractViolation  Code = "CONTRACT_VIOLATION"  // a step's data does not fit its agent, or an expression failed on it
	CodeIllegalTransition  Code = "ILLEGAL_TRANSITION"  // the state schema does not allow a step's next_state
	CodeHopLimit           Code = "HOP_LIMIT"           // a chain reached no final state within max_hops
	CodeNoAgent            Code = "NO_AGENT"            // no agent can take a dynamic step, or go on with a chain
	CodeCompensationFailed Code = "COMPENSATION_FAILED" // a rollback failed, so an effect may remain
)

// Error is a refusal, and the body of every HTTP error.
type Error struct {
	Code    Code   `json:"error_code"`
	Message string `json:"error_message"`
	Field   string `json:"field,omitempty"` // such as input_data.speed_kph
	Rule    string `json:"rule,omitempty"`  // such as required
}

// Error returns the message, after the field if there is one.
func (e *Error) Error() string {
	if e.Field == "" {
		return e.Message
	}
	return e.Field + ": " + e.Message
}
