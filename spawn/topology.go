package spawn

// Topology is a node's agents and workflows, and what passes between them.
type Topology struct {
	Agents    []AgentContract `json:"agents"`
	Workflows []Workflow      `json:"workflows"`
}

// AgentContract is what an agent takes and gives, as far as its schemas say, and its health.
type AgentContract struct {
	AgentType    string        `json:"agent_type"`
	Description  string        `json:"description,omitempty"`
	Capabilities []string      `json:"capabilities,omitempty"`
	SendsTo      []string      `json:"sends_to,omitempty"`
	Priority     int           `json:"priority"`
	Local        bool          `json:"local"`
	Healthy      bool          `json:"healthy"`
	Problem      string        `json:"problem,omitempty"`
	Takes        []SchemaField `json:"takes"`
	Gives        []SchemaField `json:"gives"`
}

// SchemaField is a top-level field that a schema declares.
type SchemaField struct {
	Name     string `json:"name"`
	Type     string `json:"type"`
	Required bool   `json:"required"`
}

// Workflow describes a workflow's definition.
type Workflow struct {
	Name        string          `json:"name"`
	Version     string          `json:"version,omitempty"`
	Description string          `json:"description,omitempty"`
	Steps       []WorkflowStep  `json:"steps"`
	Chains      []string        `json:"chains,omitempty"` // without steps: the agents that it may call
	States      []WorkflowState `json:"states,omitempty"` // the initial one first
}

// WorkflowStep describes a step's definition.
type WorkflowStep struct {
	Name       string     `json:"name"`
	Capability string     `json:"capability,omitempty"`
	Agents     []string   `json:"agents"` // for a capability, those that fit, in order of choice
	Condition  string     `json:"condition,omitempty"`
	Optional   bool       `json:"optional,omitempty"`
	Rollback   string     `json:"rollback,omitempty"`
	Needs      []StepNeed `json:"needs"`
}

// StepNeed is a step that another waits for, or the run's "input", and the fields read from it.
type StepNeed struct {
	From   string   `json:"from"`
	Fields []string `json:"fields,omitempty"`
}

// WorkflowState is a state of a workflow.
type WorkflowState struct {
	Name               string   `json:"name"`
	AllowedTransitions []string `json:"allowed_transitions,omitempty"`
	Final              bool     `json:"final,omitempty"`
}
