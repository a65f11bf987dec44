package spawn

// Message is work that a running agent hands to another. It names a type or a capability.
type Message struct {
	AgentType  string   `json:"agent_type,omitempty"`
	Capability string   `json:"capability,omitempty"`
	Traits     []string `json:"traits,omitempty"` // preferred among the agents with the capability

	Task         string   `json:"task,omitempty"` // what is wanted, in words
	Data         Object   `json:"data,omitempty"` // becomes the receiver's input_data
	OutputFormat any      `json:"output_format,omitempty"`
	Rules        []string `json:"rules,omitempty"`
	// Labels are permissions that an agent must hold to be given the message.
	Labels []string `json:"labels,omitempty"`
	// Context is what the sender can share. The receiver gets the values that it depends on, by
	// name, in input_data.context.
	Context map[string]Shared `json:"context,omitempty"`
}

// Shared is one named part of a message's context.
type Shared struct {
	Value     any      `json:"value"`
	DependsOn []string `json:"depends_on,omitempty"` // other parts, which go wherever this one goes
	Labels    []string `json:"labels,omitempty"`
}

// Envelope is what the receiver of a message is told beside its input.
type Envelope struct {
	MessageID    string   `json:"message_id"` // random, unless masking is off
	Task         string   `json:"task,omitempty"`
	OutputFormat any      `json:"output_format,omitempty"`
	Rules        []string `json:"rules,omitempty"`
	Labels       []string `json:"labels,omitempty"`
	Sender       Sender   `json:"sender,omitzero"`
}

// Sender is who sent a message. Full masking leaves it zero, and partial masking keeps only Role.
type Sender struct {
	ID        string   `json:"id,omitempty"` // of its task
	AgentType string   `json:"agent_type,omitempty"`
	Role      string   `json:"role,omitempty"`
	Rank      int      `json:"rank,omitempty"`    // its manifest's priority
	History   []string `json:"history,omitempty"` // the types that the work came through before it
}
