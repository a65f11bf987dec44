package vehicle

import (
	"testing"
	"time"
)

func TestPingWaitsForAStuckLoop(t *testing.T) {
	b := boot(compile(t, car+one(pressed)))
	b.Ping()
	b.gate.Lock()
	b.buses["can0"].batches <- records(time.Now(), brake(0, 60))
	<-b.fired
	answered := make(chan struct{})
	go func() {
		b.Ping()
		close(answered)
	}()
	select {
	case <-answered:
		t.Error("a loop that is stuck in its sink has answered")
	case <-time.After(20 * time.Millisecond):
	}
	b.gate.Unlock()
	<-answered
	b.Close()
	b.Ping()
}
