package scheduler

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"harnessgateway/spawn"
)

func TestFinishingJobsGiveWayWithinABound(t *testing.T) {
	for limit, want := range map[int]int{1: 1, 3: 3 + maxFinishing} {
		q := newQueue(Node{CPU: 1, Memory: spawn.GiB}, Limits{}.WithDefaults())
		q.configure(map[string]laneKind{"resident": {shared: true, limit: limit, need: resources{milli: 250}}})
		for i := range 2 * maxFinishing {
			enqueue(t, q, strconv.Itoa(i), "resident", 250, 0)
		}
		var taken []*job
		for j := q.take(); j != nil; j = q.take() {
			taken = append(taken, j)
			q.finish(j)
		}
		for _, j := range taken {
			q.stopped(j)
		}
		if _, running, used := q.load(); len(taken) != want || running != 0 || used != (resources{}) || q.finishing != 0 {
			t.Errorf("limit %d: %d were taken, want %d; %d run on with %v", limit, len(taken), want, running, used)
		}
	}
}

func TestCallersWaitInLineForAPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(Node{CPU: 1, Memory: spawn.GiB}, Limits{MaxQueued: 1}.WithDefaults())
		enqueue(t, q, "0", "once", 0, 0)
		answers, start := make(chan string, 4), time.Now()
		for _, id := range []string{"1", "2", "3", "4"} {
			go func() {
				err := q.reserveSoon(&job{id: id})
				answers <- fmt.Sprint(id, " ", isFull(err), " ", time.Since(start))
			}()
			synctest.Wait()
		}
		q.take()
		synctest.Wait()
		q.remove("1")
		got := slices.Sorted(slices.Values([]string{<-answers, <-answers, <-answers, <-answers}))
		if want := []string{"1 false 0s", "2 false 0s", "3 true 250ms", "4 true 250ms"}; !slices.Equal(got, want) {
			t.Errorf("got %q", got)
		}
	})
}

func TestBriefTasksKeepEveryEvent(t *testing.T) {
	const manifest = `
agent_type: brief_v1
constraints: {timeout_sec: 600}
run:
  mode: resident
  command:
    - sh
    - -c
    - |
      while read -r line; do
        id=${line#*\"id\":}
        case $line in *hang*) ;; *) echo "{\"id\":${id%%[,\}]*},\"output\":{}}";; esac
      done
`
	agents := t.TempDir()
	written := os.WriteFile(filepath.Join(agents, "brief.yaml"), []byte(manifest), 0o600)
	s, err := Open(Config{Name: "truck-1", StateDir: t.TempDir(), Agents: agents})
	if err = errors.Join(written, err); err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	submit := func(input spawn.Object) (string, error) {
		s.catalog.Load().agents["brief_v1"].lastBrief.Store(new(time.Now().Add(time.Hour))) // however busy the machine
		return s.Submit(t.Context(), Caller{}, spawn.Request{AgentType: "brief_v1", InputData: input})
	}
	var g errgroup.Group
	for range 100 {
		g.Go(func() error {
			id, err := submit(nil)
			if err != nil {
				return err
			}
			task, err := s.Wait(t.Context(), id)
			var types []string
			for _, e := range task.Events {
				types = append(types, e.Type)
			}
			if fmt.Sprint(types) != "[spawn.requested spawn.assigned spawn.started spawn.completed]" {
				return errors.Join(err, fmt.Errorf("%s has %v", id, types))
			}
			return nil
		})
	}
	if err := g.Wait(); err != nil {
		t.Fatal(err)
	}

	// One that is not brief after all is seen to start.
	notices, errEvents := s.Events(t.Context(), "")
	id, err := submit(spawn.Object{"hang": true})
	if err = errors.Join(errEvents, err); err != nil {
		t.Fatal(err)
	}
	for n, err := range notices {
		if err != nil || n.Event.TaskID == id && n.Event.Type == spawn.Failed.EventType() {
			t.Fatal(n, err)
		} else if n.Event.TaskID == id && n.Event.Type == spawn.Started.EventType() {
			break
		}
	}
}
