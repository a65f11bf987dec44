package executor

import (
	"os"
	"runtime"
	"slices"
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
func (s *sender) send(message []byte, owed *atomic.Int32) { s.put(unsent{message, owed}, true) }

// sendSoon is for an agent that has work in hand. The message shares a write, and a wake-up of the
// agent, with those that are about to follow.
func (s *sender) sendSoon(message []byte) { s.put(unsent{data: message}, false) }

func (s *sender) put(m unsent, atOnce bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	if len(s.backlog) == 0 {
		if atOnce {
			m.data = m.data[s.writeNow(m.data):]
		}
		if len(m.data) == 0 {
			repay(m.owed)
			return
		}
		s.flusher.Go(s.flush)
	}
	s.backlog = append(s.backlog, m)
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

// maxJoined is a pipe's usual room.
const maxJoined = 64 << 10

func (s *sender) flush() {
	runtime.Gosched() // for the senders that are ready to run
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.backlog) > 0 {
		// A message that is owed ends a write, or it would count as unread after the agent had read it.
		data, n := slices.Clip(s.backlog[0].data), 1
		for ; n < len(s.backlog) && s.backlog[n-1].owed == nil && len(data)+len(s.backlog[n].data) <= maxJoined; n++ {
			data = append(data, s.backlog[n].data...)
		}
		owed := s.backlog[n-1].owed
		s.mu.Unlock()
		_, _ = s.file.Write(data) // the agent's exit or its silence fails the call
		repay(owed)
		s.mu.Lock()
		clear(s.backlog[:n])
		s.backlog = s.backlog[n:]
	}
}
