package executor

import (
	"os"
	"sync"
	"sync/atomic"
	"syscall"
)

// sender writes whole messages to an agent's stdin, in order, and never waits for the agent. Its
// backlog is bounded by the calls in flight, because an agent that stays deaf is killed.
type sender struct {
	file    *os.File
	flusher sync.WaitGroup // ends when the backlog is written or the file is closed

	mu      sync.Mutex
	backlog []unsent // the flusher runs while this is not empty
	closed  bool
}

type unsent struct {
	data []byte
	owed *atomic.Int32
}

// send takes one off owed, if it is set, once the message is written.
func (s *sender) send(message []byte, owed *atomic.Int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	if len(s.backlog) == 0 {
		if message = message[s.writeNow(message):]; len(message) == 0 {
			repay(owed)
			return
		}
		s.flusher.Go(s.flush)
	}
	s.backlog = append(s.backlog, unsent{message, owed})
}

func repay(owed *atomic.Int32) {
	if owed != nil {
		owed.Add(-1)
	}
}

// close drops the backlog, and whatever is sent from now on.
func (s *sender) close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.file.Close()
	s.flusher.Wait()
}

// writeNow writes what fits in the pipe, which spares most calls a switch of goroutine.
func (s *sender) writeNow(message []byte) (n int) {
	if conn, err := s.file.SyscallConn(); err == nil {
		_ = conn.Write(func(fd uintptr) bool { // the flusher meets any error again
			n, _ = syscall.Write(int(fd), message)
			return true
		})
	}
	return max(n, 0)
}

func (s *sender) flush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.backlog) > 0 {
		message := s.backlog[0]
		s.mu.Unlock()
		_, _ = s.file.Write(message.data) // the agent's exit or its silence fails the call
		repay(message.owed)
		s.mu.Lock()
		s.backlog[0] = unsent{}
		s.backlog = s.backlog[1:]
	}
}
