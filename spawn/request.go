// Package spawn defines the spawn protocol: a request to run an agent, the task that it becomes,
// the task's events, and their JSON and CBOR encodings. The scheduler is in the package below it.
package spawn

import (
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Object is schemaless user data. Its values are nil, bool, string, int64, uint64, float64,
// []any and Object; encoders also take other numbers, and slices and maps of them.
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

// Constraints say what a task needs and how it is retried. What is left unset comes from the
// agent's manifest.
type Constraints struct {
	CPU           float64           `json:"cpu,omitempty"`
	Memory        Size              `json:"memory,omitzero"`
	GPU           string            `json:"gpu,omitempty"`
	NodeSelector  map[string]string `json:"node_selector,omitempty"`
	TimeoutSec    float64           `json:"timeout_sec,omitempty"` // from an attempt's start
	MaxRetries    *int              `json:"max_retries,omitempty"`
	RetryPolicy   string            `json:"retry_policy,omitempty"`
	FallbackAgent string            `json:"fallback_agent,omitempty"`
	Permissions   []string          `json:"permissions,omitzero"` // empty, unlike nil, gives up all of the manifest's
	Sandbox       string            `json:"sandbox,omitempty"`
	Priority      *int              `json:"priority,omitempty"`      // MinPriority to MaxPriority; higher goes first
	ExpiresSec    float64           `json:"expires_sec,omitempty"`   // bounds the wait in a queue
	MaxDelaySec   *float64          `json:"max_delay_sec,omitempty"` // how long the link may hold it to share a batch
	Reply         string            `json:"reply,omitempty"`         // ReplyResult if empty
}

// The values of Constraints.Reply, which matters only to a task that crosses the link.
const (
	ReplyResult = "result" // the task ends with the other node's result
	ReplyNone   = "none"   // the task completes once the other node has stored it
)

// The range of Constraints.Priority.
const (
	MinPriority     = 0
	DefaultPriority = 5
	MaxPriority     = 9
)

// The values of Constraints.RetryPolicy.
const (
	RetryExponential = "exponential_backoff"
	RetryFixed       = "fixed_delay"
	RetryJitter      = "jitter"
)

// The values of Constraints.Sandbox, from the tightest to the widest.
const (
	SandboxNoNetwork  = "network:none"       // the default
	SandboxRestricted = "network:restricted" // only the manifest's external_dependencies
	SandboxNetwork    = "network:full"
	SandboxNone       = "none" // only the limits on resources
)

var sandboxes = []string{SandboxNoNetwork, SandboxRestricted, SandboxNetwork, SandboxNone}

// Wider reports whether sandbox a allows more than b. An empty one is SandboxNoNetwork.
func Wider(a, b string) bool { return slices.Index(sandboxes, a) > max(0, slices.Index(sandboxes, b)) }

const (
	maxRetries = 100
	maxSeconds = 10 * 365 * 24 * 3600
	maxNames   = 64
	maxName    = 128
)

// What Validate asks for.
var (
	policies     = []string{"", RetryExponential, RetryFixed, RetryJitter}
	wantPolicy   = "must be one of " + strings.Join(policies[1:], ", ")
	wantSandbox  = "must be one of " + strings.Join(sandboxes, ", ")
	wantSeconds  = fmt.Sprintf("must be between 0 and %d", maxSeconds)
	wantRetries  = fmt.Sprintf("must be between 0 and %d", maxRetries)
	wantPriority = fmt.Sprintf("must be between %d and %d", MinPriority, MaxPriority)
	wantShort    = fmt.Sprintf("is limited to %d entries of %d bytes", maxNames, maxName)
)

// Validate returns an *Error that names the first constraint out of range.
func (c Constraints) Validate() error {
	within := func(v, hi float64) bool { return v >= 0 && v <= hi }
	names := func(list ...string) bool {
		return len(list) <= 2*maxNames && !slices.ContainsFunc(list, func(s string) bool { return len(s) > maxName })
	}
	var selector []string
	for k, v := range c.NodeSelector {
		selector = append(selector, k, v)
	}
	for _, check := range []struct {
		ok          bool
		field, want string
	}{
		{within(c.CPU, 1e6), "cpu", "must be between 0 and 1000000"},
		{c.Memory == 0 || c.Memory >= MiB, "memory", "must be at least 1Mi; give a unit, as in 64Mi"},
		{names(c.GPU), "gpu", wantShort},
		{names(selector...), "node_selector", wantShort},
		{within(c.TimeoutSec, maxSeconds), "timeout_sec", wantSeconds},
		{c.MaxRetries == nil || within(float64(*c.MaxRetries), maxRetries), "max_retries", wantRetries},
		{slices.Contains(policies, c.RetryPolicy), "retry_policy", wantPolicy},
		{c.FallbackAgent == "" || ValidAgentType(c.FallbackAgent), "fallback_agent", "must be an agent type"},
		{len(c.Permissions) <= maxNames && names(c.Permissions...), "permissions", wantShort},
		{c.Sandbox == "" || slices.Contains(sandboxes, c.Sandbox), "sandbox", wantSandbox},
		{c.Priority == nil || within(float64(*c.Priority), MaxPriority), "priority", wantPriority},
		{within(c.ExpiresSec, maxSeconds), "expires_sec", wantSeconds},
		{c.MaxDelaySec == nil || within(*c.MaxDelaySec, maxSeconds), "max_delay_sec", wantSeconds},
		{c.Reply == "" || c.Reply == ReplyResult || c.Reply == ReplyNone, "reply", "must be result or none"},
	} {
		if !check.ok {
			return &Error{Code: CodeInvalidRequest, Field: "constraints." + check.field, Rule: "range", Message: check.want}
		}
	}
	return nil
}

var (
	agentTypePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,127}$`)
	nodePattern      = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9-]{0,63}$`)
	taskIDPattern    = regexp.MustCompile(`^[0-9]{1,16}_([A-Za-z0-9][A-Za-z0-9-]{0,63})_[A-Za-z0-9-]{1,40}$`)
)

// ValidAgentType reports whether s is up to 128 letters, digits, underscores, hyphens and dots,
// starting with a letter or digit.
func ValidAgentType(s string) bool { return agentTypePattern.MatchString(s) }

// ValidNode reports whether s can name a vehicle or another node: up to 64 letters, digits and
// hyphens, starting with a letter or digit.
func ValidNode(s string) bool { return nodePattern.MatchString(s) }

// NodeOf returns the node that made a task id of the form {timestamp_ms}_{node}_{seq}.
func NodeOf(taskID string) (node string, ok bool) {
	m := taskIDPattern.FindStringSubmatch(taskID)
	if m == nil {
		return "", false
	}
	return m[1], true
}

// TimeSource says how far a wall-clock time can be trusted.
type TimeSource string

// The sources of a time, best first.
const (
	TimeSynchronized TimeSource = "synchronized" // a system clock that NTP or the like keeps right
	TimeGNSS         TimeSource = "gnss"         // a satellite fix, good to about a second
	TimeUnverified   TimeSource = "unverified"   // a system clock that nothing vouches for; it may say 1970
)

// Trusted reports whether times from this source can be compared with other trusted times.
func (s TimeSource) Trusted() bool { return s == TimeSynchronized || s == TimeGNSS }

// Origin says where and when a task arose.
type Origin struct {
	Vehicle    string     `json:"vehicle,omitempty"`
	Trigger    string     `json:"trigger,omitempty"`
	Time       time.Time  `json:"time"`
	TimeSource TimeSource `json:"time_source"`
	// Truncated marks a capture that a restart, or a limit, cut short.
	Truncated bool `json:"truncated,omitempty"`
}

// TraceID is a W3C trace id, written as 32 hex digits.
type TraceID [16]byte

func (t TraceID) String() string { return hex.EncodeToString(t[:]) }

// MarshalText writes the id as String does.
func (t TraceID) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// UnmarshalText parses 32 hex digits.
func (t *TraceID) UnmarshalText(text []byte) error { return parseHex(t[:], text) }

// SpanID is a W3C span id, written as 16 hex digits.
type SpanID [8]byte

func (s SpanID) String() string { return hex.EncodeToString(s[:]) }

// MarshalText writes the id as String does.
func (s SpanID) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText parses 16 hex digits.
func (s *SpanID) UnmarshalText(text []byte) error { return parseHex(s[:], text) }

func parseHex(id, text []byte) error {
	if want := hex.EncodedLen(len(id)); len(text) != want {
		return fmt.Errorf("the id has %d hex digits, not %d", len(text), want)
	}
	_, err := hex.Decode(id, text)
	return err
}
