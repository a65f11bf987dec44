package spawn

// Object is schemaless user data. Its values are nil, bool, string, int64, uint64, float64,
// []any and Object; Normalize brings other numbers, named types, slices and maps to those.
type Object = map[string]any

// Request asks for an agent to be run on some input.
type Request struct {
	AgentType   string      `json:"agent_type"`
	InputData   Object      `json:"input_data"`
	Constraints Constraints `json:"constraints,omitzero"`
	Extensions  []string    `json:"extensions,omitempty"`
	// TaskID is only an idempotency key: the scheduler makes the task's id.
	TaskID string `json:"task_id,omitempty"`
}
