package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"

	"harnessgateway/spawn"
	"harnessgateway/spawn/internal/pipe"
)

// maxText bounds an error's text and stack, of which the scheduler keeps less still.
const maxText = 16 << 10

// server answers a resident agent's requests. Its goroutines take turns to read, and each works on
// what it has read: a task then waits for no other goroutine, and finds a stack that has grown.
type server[In, Out any] struct {
	work    Func[In, Out]
	options options
	line    *line
	workers sync.WaitGroup
	idle    atomic.Int32 // workers that read, or wait to
	cancels sync.Map     // context.CancelFunc by id

	turn sync.Mutex
	in   *pipe.Reader
	end  error
}

// serve answers requests until stdin ends, then cancels the tasks in flight and waits for them.
func serve[In, Out any](work Func[In, Out], o options, stdin io.Reader, stdout io.Writer) error {
	encoding := spawn.JSON
	if os.Getenv(pipe.EnvEncoding) == "cbor" {
		encoding = spawn.CBOR
	}
	s := &server[In, Out]{work: work, options: o, line: newLine(encoding, stdout), in: pipe.NewReader(encoding, stdin)}
	s.workers.Go(s.worker)
	s.workers.Wait()
	if errors.Is(s.end, io.EOF) {
		return nil
	}
	return s.end
}

func (s *server[In, Out]) worker() {
	for {
		var req request
		ctx, ok := s.next(&req)
		if !ok {
			return
		}
		if req.Type == pipe.TypeHealth {
			answer(s.line, req.ID, func() (pipe.Health, error) { return s.options.check(ctx) })
		} else {
			answer(s.line, req.ID, func() (out Out, err error) {
				task, err := newTask(s.line, &req)
				if err != nil {
					return out, err
				}
				return s.work.call(ctx, task, s.line.encoding, req.Input)
			})
		}
		s.cancel(req.ID)
	}
}

// next reads up to a request that needs an answer, and sees to it that another worker reads on.
func (s *server[In, Out]) next(req *request) (_ context.Context, ok bool) {
	s.idle.Add(1)
	s.turn.Lock()
	defer s.turn.Unlock()
	for s.end == nil {
		*req = request{}
		switch s.end = pipe.Read(s.in, req); {
		case s.end != nil:
			close(s.line.gone)
			for id := range s.cancels.Range {
				s.cancel(id.(uint64))
			}
		case req.Type == pipe.TypeCancel:
			s.cancel(req.ID)
		case req.Type == pipe.TypeReply:
			s.line.replied(*req)
		case req.Type == pipe.TypeTask, req.Type == pipe.TypeHealth:
			ctx, cancel := context.WithCancel(context.Background())
			s.cancels.Store(req.ID, cancel)
			if s.idle.Add(-1) == 0 {
				s.workers.Go(s.worker)
			}
			return ctx, true
		}
	}
	return nil, false
}

func (s *server[In, Out]) cancel(id uint64) {
	if cancel, ok := s.cancels.LoadAndDelete(id); ok {
		cancel.(context.CancelFunc)()
	}
}

func newTask(l *line, req *request) (*Task, error) {
	t := &Task{
		Key: req.Key, AgentType: req.AgentType, Origin: req.Origin, Traceparent: req.Traceparent,
		ConsistencyToken: req.Token, Envelope: req.Envelope, Config: spawn.Object{}, id: req.ID, line: l,
	}
	if req.RetryCount != nil {
		t.RetryCount = *req.RetryCount
	}
	if len(req.Config) <= len("{}") { // empty, in either encoding
		return t, nil
	}
	return t, decode(l.encoding, req.Config, &t.Config)
}

func answer[Out any](l *line, id uint64, compute func() (Out, error)) {
	out, err := guard(compute)
	if err == nil {
		if err = write(l, pipe.Answer[*Out]{ID: id, Output: &out}); err == nil {
			return
		}
		err = fmt.Errorf("the output cannot be encoded: %w", err)
	}
	a := pipe.Answer[*Out]{ID: id, Error: text(cmp.Or(err.Error(), "the agent returned an error with no text"))}
	if p, ok := errors.AsType[*panicked](err); ok {
		a.StackTrace = text(p.stack)
	}
	_ = write(l, a) // it fails only when the scheduler has gone, and then stdin ends too
}

// text returns the start of s as valid UTF-8, which CBOR insists on.
func text(s string) string { return string([]rune(s[:min(len(s), maxText)])) }
