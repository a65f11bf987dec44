package scheduler

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"harnessgateway/internal/task"
	"harnessgateway/spawn"
	"harnessgateway/spawn/internal/process"
	"harnessgateway/spawn/internal/registry"
)

// storeRetry is the pause before a store that has failed, such as a full disk, is tried again.
const storeRetry = time.Second

func (s *Scheduler) dispatch() {
	for {
		for j := s.queue.take(); j != nil; j = s.queue.take() {
			s.work.Go(func() {
				retryIn, again := s.attempt(j.id)
				s.queue.stopped(j)
				if !again {
					s.queue.remove(j.id)
				} else if s.sleep(retryIn) {
					s.queue.push(j)
				}
			})
		}
		select {
		case <-s.queue.changed:
		case <-s.ctx.Done():
			return
		}
	}
}

func (s *Scheduler) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-s.ctx.Done():
		return false
	}
}

func (s *Scheduler) assignment(r *task.Record, node string) task.Step {
	return task.Step{Kind: task.Assigned, WallMS: s.clock.Now().WallMS, Node: node, MS: r.Waited(s.clock).Milliseconds()}
}

// attempt runs a task once, and says whether and when it is to run again.
func (s *Scheduler) attempt(id string) (retryIn time.Duration, again bool) {
	// The expiry sweep also takes this lock, so a task either expires or runs.
	defer s.keys.Lock("run " + id)()
	r, err := s.store.Get(s.ctx, id)
	if err != nil || r.Status().Final() {
		return storeRetry, err != nil && !errors.Is(err, task.ErrNotFound)
	}
	if left, ok := r.Expiry(s.clock); ok && left <= 0 {
		s.record(id, func(r *task.Record) error { return r.Expire(s.clock) })
		return 0, false
	}
	r.Fix(s.clock)

	// The assignment is written with the start, which saves a write for each task.
	var unwritten []task.Step
	if len(r.Steps) == 0 {
		unwritten = append(unwritten, s.assignment(r, s.cfg.Name))
	}
	progress := func(stored *task.Record, steps ...task.Step) error {
		stored.Fixed = r.Fixed
		return stored.Add(append(unwritten, steps...)...)
	}
	out, err := s.execute(r, func(pid int) {
		unwritten = append(unwritten, task.Step{Kind: task.Started, WallMS: s.clock.Now().WallMS, PID: pid})
		if _, err := s.store.Update(s.ctx, id, func(r *task.Record) error { return progress(r) }); err == nil {
			unwritten = nil
		}
	})
	if err != nil || s.ctx.Err() != nil {
		return storeRetry, true
	}

	retry := out.retriable && r.Constraints.MaxRetries != nil && r.Retries < *r.Constraints.MaxRetries
	fallBack := out.retriable && !retry && !r.Fallback && s.canFallBack(r)
	if out.step.Kind == task.Failed {
		s.log.Warn("an attempt failed", "task_id", id, "agent_type", r.AgentType, "error_code", out.step.Code, "error", out.step.Reason, "again", retry || fallBack)
	}
	s.record(id, func(r *task.Record) error {
		switch {
		case retry:
			r.Retries++
		case fallBack:
			r.Fallback = true
		default:
			r.Output, r.OutputSize = out.output, len(out.output.Data)
			return progress(r, out.step)
		}
		return progress(r)
	})
	if retry {
		return backoff(r.Constraints.RetryPolicy, r.Retries), true
	}
	return 0, fallBack
}

// record insists on a change, so that a result outlasts a full disk.
func (s *Scheduler) record(id string, change func(*task.Record) error) {
	for {
		r, err := s.store.Update(s.ctx, id, change)
		if err == nil {
			s.wake(r)
		}
		if unlessSettled(err) == nil || !s.sleep(storeRetry) {
			return
		}
	}
}

func (s *Scheduler) canFallBack(r *task.Record) bool {
	m, err := s.agents.Lookup(r.Constraints.FallbackAgent)
	return err == nil && s.cannotRun(m, r.Constraints) == nil
}

// backoff returns the pause after the given number of earlier retries.
func backoff(policy string, retries int) time.Duration {
	exponential := min(time.Second<<min(retries, 6), time.Minute)
	switch policy {
	case spawn.RetryFixed:
		return time.Second
	case spawn.RetryJitter:
		return rand.N(exponential)
	}
	return exponential
}

type outcome struct {
	step      task.Step
	output    task.Payload
	retriable bool
}

// execute returns an error only when the store has failed and may recover.
func (s *Scheduler) execute(r *task.Record, started func(pid int)) (outcome, error) {
	fail := func(code spawn.Code, err error) (outcome, error) {
		if e, ok := errors.AsType[*spawn.Error](err); ok {
			code = e.Code
		}
		return outcome{step: task.Failure(s.clock, code, err.Error())}, nil
	}
	// The manifests and the node may have changed since the task was accepted.
	agentType := r.AgentType
	if r.Fallback {
		agentType = r.Constraints.FallbackAgent
	}
	m, err := s.agents.Lookup(agentType)
	if err == nil {
		err = s.cannotRun(m, r.Constraints)
	}
	if err != nil {
		return fail(spawn.CodeNoNode, err)
	}
	payload, err := s.store.Input(s.ctx, r)
	if errors.Is(err, task.ErrNoPayload) {
		return outcome{step: task.Withdrawal(s.clock, spawn.CodeDamaged)}, nil
	} else if err != nil {
		return outcome{}, err
	}
	input, err := payload.Decode()
	if err == nil && r.Fallback {
		err = m.Input.Check("input_data", input)
	}
	if err != nil {
		return fail(spawn.CodeDamaged, err)
	}
	stdin, err := spawn.Marshal(spawn.JSON, input)
	if err != nil {
		return fail(spawn.CodeInvalidInput, err)
	}

	res := process.Run(s.ctx, process.Attempt{
		Command: m.Run.Command, Dir: m.Dir, Env: s.environment(r, m), Input: stdin, Started: started,
		Timeout: task.Seconds(cmp.Or(r.Constraints.TimeoutSec, defaultTimeoutSec)),
	})
	var output task.Payload
	if res.Code == "" {
		if output, err = checkOutput(m, res.Stdout); err != nil {
			res.Code, res.Reason = spawn.CodeInvalidOutput, "the agent's output is refused: "+err.Error()
		}
	}
	step := task.Step{Kind: task.Completed, WallMS: s.clock.Now().WallMS, MS: res.Duration.Milliseconds()}
	if res.Code != "" {
		step.Kind, step.Code, step.Reason, step.Stderr = task.Failed, res.Code, res.Reason, res.Stderr
	}
	return outcome{step: step, output: output, retriable: res.Code != ""}, nil
}

func checkOutput(m *registry.Manifest, stdout []byte) (task.Payload, error) {
	output, err := spawn.ParseObject(spawn.JSON, stdout)
	if err == nil {
		err = m.Output.Check("output", output)
	}
	if err != nil {
		return task.Payload{}, err
	}
	return task.Encode(output)
}

// environment is what an agent is told beside its input.
func (s *Scheduler) environment(r *task.Record, m *registry.Manifest) []string {
	text := func(data []byte, _ error) string { return strings.TrimSpace(string(data)) } // both values are JSON's own types
	config := m.Config
	if config == nil {
		config = spawn.Object{}
	}
	key := sha256.Sum256([]byte("key " + r.ID))
	return []string{
		"HARNESS_KEY=" + hex.EncodeToString(key[:16]),
		"HARNESS_AGENT_TYPE=" + m.AgentType,
		"HARNESS_RETRY_COUNT=" + strconv.Itoa(r.Retries),
		"HARNESS_CONFIG=" + text(spawn.Marshal(spawn.JSON, config)),
		"HARNESS_ORIGIN=" + text(spawn.Marshal(spawn.JSON, r.Origin(s.clock))),
	}
}
