package spawn

// Agent describes an agent type that a node knows.
type Agent struct {
	AgentType            string      `json:"agent_type"`
	Description          string      `json:"description,omitempty"`
	InputSchema          any         `json:"input_schema,omitempty"`
	OutputSchema         any         `json:"output_schema,omitempty"`
	Constraints          Constraints `json:"constraints"`
	Extensions           []string    `json:"extensions,omitempty"`
	Priority             int         `json:"priority"` // among the agents of a capability; higher is chosen first
	Capabilities         []string    `json:"capabilities,omitempty"`
	SLA                  *SLA        `json:"sla,omitempty"`
	ExternalDependencies []string    `json:"external_dependencies,omitempty"`
	BreakingChanges      []string    `json:"breaking_changes,omitempty"`

	Local   bool   `json:"local"`             // this node can run it with its default constraints
	Mode    string `json:"mode,omitempty"`    // how it runs here
	Healthy bool   `json:"healthy"`           // it is in rotation
	Problem string `json:"problem,omitempty"` // why it is out of rotation, or has a run and is not Local
}

// SLA is what an agent promises of its speed.
type SLA struct {
	P99MS float64 `json:"p99_ms"`
	// RecoverSec is how long a breach keeps the agent out of rotation.
	RecoverSec float64 `json:"recover_sec,omitempty"`
}

// Extension describes a step that a request can ask for.
type Extension struct {
	Name        string `json:"name"`
	BuiltIn     bool   `json:"built_in"` // otherwise an agent
	Description string `json:"description,omitempty"`
}

// Placement says where a request would go, and why.
type Placement struct {
	AgentType   string      `json:"agent_type"`     // after routing
	Node        string      `json:"node,omitempty"` // empty with a Refusal
	Local       bool        `json:"local"`
	Route       string      `json:"route,omitempty"`
	Constraints Constraints `json:"constraints"`
	Extensions  []string    `json:"extensions,omitempty"`
	Reasons     []string    `json:"reasons"` // each step of the decision, in order
	Refusal     *Error      `json:"refusal,omitempty"`
}
