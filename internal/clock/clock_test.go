package clock_test

import (
	"testing"
	"time"

	"harnessgateway/internal/clock"
	"harnessgateway/internal/clock/clocktest"
	"harnessgateway/spawn"
)

var noon = time.Date(2027, 3, 1, 12, 0, 0, 0, time.UTC)

func expect(t *testing.T, s clock.Stamp, want time.Time, source spawn.TimeSource) {
	t.Helper()
	if !s.Time().Equal(want) || s.Source != source {
		t.Errorf("got %v (%s), want %v (%s)", s.Time(), s.Source, want, source)
	}
}

func TestBestSourceWinsAndCorrectsEarlierStamps(t *testing.T) {
	board := clocktest.New(1)
	c := board.Clock()
	board.Pass(10 * time.Second)
	early := c.Now()
	expect(t, c.Correct(early), time.Unix(10, 0), spawn.TimeUnverified)

	board.Pass(50 * time.Second)
	c.ObserveGNSS(noon.AddDate(0, 0, -1024*7), c.Uptime())
	expect(t, c.Now(), time.Unix(60, 0), spawn.TimeUnverified)
	c.ObserveGNSS(noon, c.Uptime())
	fromGNSS := c.Now()
	expect(t, c.Correct(early), noon.Add(-50*time.Second), spawn.TimeGNSS)

	board.Step(noon.Add(time.Second), true)
	expect(t, c.Now(), noon.Add(time.Second), spawn.TimeSynchronized)
	expect(t, c.Correct(fromGNSS), noon, spawn.TimeGNSS)
}

func TestDurationsIgnoreSteps(t *testing.T) {
	board := clocktest.New(1)
	c := board.Clock()
	board.Step(noon, true)
	start := c.Now()
	for i, to := range []time.Time{noon.AddDate(1, 0, 0), noon.AddDate(-1, 0, 0)} {
		board.Pass(time.Minute)
		board.Step(to, true)
		if got, want := c.Since(start), time.Duration(i+1)*time.Minute; got != want {
			t.Errorf("after a step to %v: %v, want %v", to, got, want)
		}
	}
}

func TestAcrossBootsOnlyProvableTimeCounts(t *testing.T) {
	first := clocktest.New(1)
	c := first.Clock()
	early := c.Now()
	first.Pass(time.Minute)
	c.ObserveGNSS(noon, c.Uptime())
	memory, news := c.Remember()
	if _, again := c.Remember(); !news || again {
		t.Errorf("news was %v, then %v; want once", news, again)
	}

	second := clocktest.New(2)
	forgetful, c := second.Clock(), second.Clock()
	c.Restore(memory)
	second.Pass(5 * time.Second)
	expect(t, c.Correct(early), noon.Add(-time.Minute), spawn.TimeGNSS)
	if at, trusted := c.AtLeast(); !at.Equal(noon) || trusted {
		t.Errorf("AtLeast = %v, %v; want the last good time, untrusted", at, trusted)
	}
	second.Step(noon.AddDate(5, 0, 0), false)
	if got := c.Since(early); got != 5*time.Second {
		t.Errorf("with an unverified clock: %v, want the uptime", got)
	}
	second.Step(noon.Add(time.Hour), true)
	if got, without := c.Since(early), forgetful.Since(early); got != 61*time.Minute || without != 5*time.Second {
		t.Errorf("with a synchronized clock: %v, and %v without the memory; want 1h1m and 5s", got, without)
	}
}
