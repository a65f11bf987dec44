package executor

import (
	"context"
	"errors"
	"io"
	"os"
	"strconv"
	"time"

	"harnessgateway/spawn"
	"harnessgateway/spawn/internal/pipe"
	"harnessgateway/spawn/internal/sandbox"
)

var errTimeout = errors.New("timeout")

// OnceOptions are the settings of an agent that starts for each attempt.
type OnceOptions struct {
	Health []string     // the command of its health check; with none, it is always healthy
	Config spawn.Object // for the health check
	// Check, if set, can refuse each start of a process. A *spawn.Error gives the failure its code.
	Check func() error
}

type once struct {
	sandbox *sandbox.Sandbox
	spec    sandbox.Spec
	options OnceOptions
}

// Once returns an executor that starts a process for each attempt.
func Once(s *sandbox.Sandbox, spec sandbox.Spec, o OnceOptions) Executor {
	return &once{sandbox: s, spec: spec, options: o}
}

// forOnce returns the stdin and the variables of an agent that starts for this attempt.
func (c *Call) forOnce() (input []byte, env []string, err error) {
	input, errInput := spawn.Marshal(spawn.JSON, orEmpty(c.Input))
	config, errConfig := jsonText(orEmpty(c.Config))
	origin, errOrigin := jsonText(c.Origin)
	envelope, errEnvelope := jsonText(c.Envelope)
	if err := errors.Join(errInput, errConfig, errOrigin, errEnvelope); err != nil {
		return nil, nil, err
	}
	env = []string{
		pipe.EnvMode + "=" + pipe.ModeOnce,
		pipe.EnvKey + "=" + c.Key,
		pipe.EnvAgentType + "=" + c.AgentType,
		pipe.EnvRetryCount + "=" + strconv.Itoa(c.RetryCount),
		pipe.EnvConfig + "=" + config,
		pipe.EnvOrigin + "=" + origin,
	}
	if c.Traceparent != "" {
		env = append(env, pipe.EnvTraceparent+"="+c.Traceparent)
	}
	if c.Token != "" {
		env = append(env, pipe.EnvToken+"="+c.Token)
	}
	if c.Envelope != nil {
		env = append(env, pipe.EnvEnvelope+"="+envelope)
	}
	return input, env, nil
}

func (o *once) Run(ctx context.Context, c Call) Outcome {
	input, env, err := c.forOnce()
	if err != nil {
		return unencodable(err)
	}
	return outputOf(o.run(ctx, o.spec, &c, input, env...))
}

func outputOf(stdout []byte, out Outcome) Outcome {
	if out.Code != "" {
		return out
	}
	parsed := parseOutput(spawn.JSON, stdout)
	if parsed.Duration = out.Duration; parsed.Code != "" {
		parsed.Stderr = out.Stderr
	}
	return parsed
}

func (o *once) Health(ctx context.Context) error {
	if len(o.options.Health) == 0 {
		return nil
	}
	config, err := jsonText(orEmpty(o.options.Config))
	if err != nil {
		return err
	}
	spec := o.spec
	spec.Command = o.options.Health
	stdout, out := o.run(ctx, spec, &Call{Timeout: healthTimeout}, nil, pipe.EnvMode+"="+pipe.ModeHealth, pipe.EnvConfig+"="+config)
	return health(out, spawn.JSON, stdout)
}

func (o *once) Close() {}

// run takes a process from its start to its end.
func (o *once) run(ctx context.Context, spec sandbox.Spec, c *Call, stdin []byte, env ...string) (stdout []byte, out Outcome) {
	if ctx.Err() != nil {
		return nil, cancelled(ctx)
	}
	var socket *os.File
	if c.Peers != nil {
		var err error
		if socket, spec.Extra, err = socketPair(); err != nil {
			return nil, notStarted(err)
		}
		defer socket.Close()
		env = append(env, pipe.EnvSocket+"=3")
	}
	p, err := startChild(o.sandbox, spec, o.options.Check, io.Discard, env...)
	if spec.Extra != nil {
		spec.Extra.Close()
	}
	if err != nil {
		return nil, notStarted(err)
	}
	start := time.Now()
	ctx, stop := context.WithTimeoutCause(ctx, c.Timeout, errTimeout)
	defer stop()
	spare := context.AfterFunc(ctx, p.Kill)
	defer c.started(p.PID())()
	p.readers.Go(func() {
		_, _ = p.stdin.Write(stdin) // an agent need not read its input
		p.stdin.Close()
	})
	p.readers.Go(func() {
		// An output that is cut short fails to parse.
		if stdout, _ = io.ReadAll(io.LimitReader(p.stdout, spawn.MaxSize+1)); len(stdout) > spawn.MaxSize {
			p.Kill()
		}
	})
	hangUp := func() error { return nil }
	if socket != nil {
		hangUp = serveSocket(ctx, socket, c.Peers, p.Kill)
	}
	exit := p.Wait()
	killed, duration := !spare(), time.Since(start)
	p.drain()
	breach := hangUp()
	if exit.Status > 0 {
		exit = exit.Explain(p.tail.String())
	}

	switch {
	case exit.Code != "":
		out = failure(exit.Code, "%s", exit.Reason)
	case len(stdout) > spawn.MaxSize:
		out = failure(spawn.CodeInvalidOutput, "the output is larger than 16 MiB")
	case breach != nil:
		out = failure(spawn.CodeInvalidOutput, "the agent broke the protocol on its socket: %v", breach)
	case exit.Status == 0:
	case killed && errors.Is(context.Cause(ctx), errTimeout):
		out = timedOut(c.Timeout)
	case killed:
		out = cancelled(ctx)
	case exit.Status > 0:
		out = failure(spawn.CodeBusinessError, "%s", p.ending(exit))
	default:
		out = failure(spawn.CodeAgentCrashed, "%s", p.ending(exit))
	}
	out.Stderr, out.Duration = p.tail.String(), duration
	return stdout, out
}
