package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"harnessgateway/spawn"
	"harnessgateway/spawn/internal/pipe"
)

// maxText bounds an error's text and stack, of which the scheduler keeps less still.
const maxText = 16 << 10

// serve answers requests until stdin ends, then cancels the tasks in flight and waits for them.
func serve[In, Out any](work Func[In, Out], o options, stdin io.Reader, stdout io.Writer) error {
	encoding := spawn.JSON
	if os.Getenv(pipe.EnvEncoding) == "cbor" {
		encoding = spawn.CBOR
	}
	in, l := pipe.NewReader(encoding, stdin), newLine(encoding, stdout)
	var tasks inFlight
	defer tasks.stop()
	defer close(l.gone)
	for {
		var req request
		if err := pipe.Read(in, &req); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		switch req.Type {
		case pipe.TypeTask:
			tasks.start(req.ID, func(ctx context.Context) {
				answer(l, req.ID, func() (out Out, err error) {
					task, err := newTask(l, &req)
					if err != nil {
						return out, err
					}
					return work.call(ctx, task, encoding, req.Input)
				})
			})
		case pipe.TypeHealth:
			tasks.start(req.ID, func(ctx context.Context) {
				answer(l, req.ID, func() (pipe.Health, error) { return o.check(ctx) })
			})
		case pipe.TypeCancel:
			tasks.cancel(req.ID)
		case pipe.TypeReply:
			l.replied(req)
		}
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

// inFlight is the requests that are being worked on.
type inFlight struct {
	running sync.WaitGroup
	cancels sync.Map // context.CancelFunc by id
}

func (f *inFlight) start(id uint64, run func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	f.cancels.Store(id, cancel)
	f.running.Go(func() {
		defer f.cancel(id)
		run(ctx)
	})
}

func (f *inFlight) cancel(id uint64) {
	if cancel, ok := f.cancels.LoadAndDelete(id); ok {
		cancel.(context.CancelFunc)()
	}
}

func (f *inFlight) stop() {
	for id := range f.cancels.Range {
		f.cancel(id.(uint64))
	}
	f.running.Wait()
}
