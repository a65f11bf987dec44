package agent

import (
	"sync"
	"time"
)

// maxPause is the longest that nobody reads, should a task not be as brief as the one before.
const maxPause = time.Millisecond

// turn is the right to read stdin. A worker that has read a task passes it on, so that tasks run
// side by side; but that costs more than a brief task does, so for one of those it only pauses.
type turn struct {
	recruit func()     // starts another worker
	held    sync.Mutex // by the worker whose turn it is, though a timer may release it

	mu      sync.Mutex
	waiting int    // workers that wait for held
	pauses  uint64 // so far
	paused  bool   // the holder is in the last of those
	timed   bool   // a timer runs that will pass the turn on if it is paused then
}

func (t *turn) take() {
	t.mu.Lock()
	t.waiting++
	t.mu.Unlock()
	t.held.Lock()
	t.mu.Lock()
	t.waiting--
	t.mu.Unlock()
}

// leave ends a worker's turn when there is nothing more to read.
func (t *turn) leave() { t.held.Unlock() }

// pause says that the holder will not read until it calls resume with the result.
func (t *turn) pause(brief bool) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pauses, t.paused = t.pauses+1, true
	if !brief {
		t.pass()
	} else if !t.timed {
		// One timer serves many pauses, since starting one wakes a thread too.
		t.timed = true
		time.AfterFunc(maxPause, func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			t.timed = false
			t.pass()
		})
	}
	return t.pauses
}

func (t *turn) pass() {
	if !t.paused {
		return
	}
	if t.paused = false; t.waiting == 0 {
		t.recruit()
	}
	t.held.Unlock()
}

// resume returns once the worker has the turn again.
func (t *turn) resume(pause uint64) {
	t.mu.Lock()
	kept := t.paused && t.pauses == pause
	if kept {
		t.paused = false
	}
	t.mu.Unlock()
	if !kept {
		t.take()
	}
}
