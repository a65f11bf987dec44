//go:build system && linux

package kernel

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"harnessgateway/can"
	"harnessgateway/can/socketcan"
)

func frame(id uint32, flags can.Flags, data ...byte) can.Frame {
	f := can.Frame{ID: id, Flags: flags, Len: uint8(len(data))}
	copy(f.Data[:], data)
	return f
}

// kinds are frames of each kind, as can-utils writes them.
var kinds = []struct {
	text  string
	frame can.Frame
}{
	{"123#", frame(0x123, 0)},
	{"7FF#0102030405060708", frame(0x7FF, 0, 1, 2, 3, 4, 5, 6, 7, 8)},
	{"00000123#AA", frame(0x123, can.Extended, 0xAA)},
	{"1FFFFFFF##1" + strings.Repeat("5A", 64), frame(0x1FFFFFFF, can.Extended|can.FD|can.BRS, bytes.Repeat([]byte{0x5A}, 64)...)},
	{"001##2BEEF", frame(1, can.FD|can.ESI, 0xBE, 0xEF)},
	{"321#R3", can.Frame{ID: 0x321, Flags: can.Remote, Len: 3}},
	{"20000004#0004000000000000", frame(4, can.Error, 0, 4, 0, 0, 0, 0, 0, 0)},
}

// candump starts candump on vcan0, and returns a function that gives the time and text of its frames.
func candump(t *testing.T, count int) func() (stamp, text string) {
	t.Helper()
	receivers := func() int { return strings.Count(sh(t, "cat /proc/net/can/rcvlist_err"), "raw") }
	before := receivers()
	cmd := exec.CommandContext(t.Context(), "candump", "-L", "-r", "1000000", "-n", fmt.Sprint(count), "vcan0,0:0,#FFFFFFFF")
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // killed, unless it has had its frames
	eventually(t, "candump", func() bool { return receivers() > before })
	lines := bufio.NewScanner(out)
	return func() (string, string) {
		if !lines.Scan() {
			t.Fatal("candump ended early")
		}
		fields := strings.Fields(lines.Text())
		return strings.Trim(fields[0], "()"), fields[2]
	}
}

func TestReadsWhatCansendSends(t *testing.T) {
	c := open(t, socketcan.Options{})
	for _, k := range kinds {
		sh(t, "cansend vcan0 %s", k.text)
	}
	for i, rec := range read(t, c, len(kinds)) {
		if rec.Frame != kinds[i].frame || rec.Bus != "vcan0" {
			t.Errorf("%s was read as %#v", kinds[i].text, rec)
		}
	}
}

func TestCandumpSeesWhatIsWritten(t *testing.T) {
	c, next := open(t, socketcan.Options{}), candump(t, len(kinds))
	for _, k := range kinds {
		must(t, c.Write(&k.frame))
		// The kernel adds its "is FD" flag, 4, to those that were given.
		want := strings.NewReplacer("##1", "##5", "##2", "##6").Replace(k.text)
		if _, text := next(); text != want && text != k.text {
			t.Errorf("%s was sent as %s", k.text, text)
		}
	}
}

func TestTimesAndDataEqualCandumps(t *testing.T) {
	const count = 500
	c, next := open(t, socketcan.Options{}), candump(t, count)
	sh(t, "cangen vcan0 -m -g 0 -n %d", count)
	for i, rec := range read(t, c, count) {
		stamp, text := next()
		if got := fmt.Sprintf("%010d.%06d", rec.Time.Unix(), rec.Time.Nanosecond()/1000); got != stamp {
			t.Fatalf("frame %d is stamped %s, and by candump %s", i, got, stamp)
		}
		if !rec.Is(can.Remote) && !strings.HasSuffix(text, fmt.Sprintf("%X", rec.Payload())) {
			t.Fatalf("frame %d has data %X, and candump says %s", i, rec.Payload(), text)
		}
	}
}

func TestStampsFollowASteppedClock(t *testing.T) {
	c, now := open(t, socketcan.Options{}), time.Now()
	defer sh(t, "date -s @%d", now.Unix())
	for _, year := range []int{2040, 1971} {
		sh(t, "date -s %d-06-01; cansend vcan0 001#", year)
		if got := read(t, c, 1)[0].Time; got.Year() != year {
			t.Errorf("in %d a frame is stamped %v", year, got)
		}
	}
}

func TestFilters(t *testing.T) {
	many := make([]can.Filter, 2000)
	for i := range many {
		many[i] = can.Filter{ID: 0x10000 + uint32(i)*3, Mask: can.MaxExtendedID, Extended: true}
	}
	const marker = 0x100 // an error frame, which always passes
	for name, tt := range map[string]struct {
		filters []can.Filter
		want    []uint32
	}{
		"none":     {[]can.Filter{}, nil},
		"standard": {[]can.Filter{{ID: 0x123, Mask: 0x7FF}}, []uint32{0x123}},
		"extended": {[]can.Filter{{ID: 0x120, Mask: 0x1FFFFFF0, Extended: true}}, []uint32{0x124}},
		"overlap":  {[]can.Filter{{ID: 0x123, Mask: 0x7FF}, {ID: 0x120, Mask: 0x7F0}}, []uint32{0x123, 0x125}},
		"many":     {many, []uint32{0x10000, 0x1176D}},
	} {
		t.Run(name, func(t *testing.T) {
			c := open(t, socketcan.Options{Filters: tt.filters})
			sh(t, "for f in 123# 123#R 00000124# 125# 00010000# 0001176D# 00020123# 20000100#; do cansend vcan0 $f; done")
			var got []uint32
			for _, rec := range read(t, c, len(tt.want)+1) {
				got = append(got, rec.ID)
			}
			if want := slices.Concat(tt.want, []uint32{marker}); !slices.Equal(got, want) {
				t.Errorf("got %X, want %X", got, want)
			}
		})
	}
}

func TestEveryFrameIsReadOrCounted(t *testing.T) {
	const count = 4000
	small, usual := open(t, socketcan.Options{ReceiveBuffer: 16 << 10}), open(t, socketcan.Options{})
	sh(t, "cangen vcan0 -g 0 -I 1 -n %d", count)
	if read(t, usual, count); usual.Dropped() != 0 {
		t.Errorf("the default buffer dropped %d", usual.Dropped())
	}
	dropped := small.Dropped()
	if dropped == 0 || dropped >= count {
		t.Fatalf("a small buffer dropped %d of %d", dropped, count)
	}
	read(t, small, count-int(dropped))
	sh(t, "cansend vcan0 002#")
	if id := read(t, small, 1)[0].ID; id != 2 || small.Dropped() != dropped {
		t.Errorf("after the burst came ID %X, with %d dropped; want ID 2 and still %d", id, small.Dropped(), dropped)
	}
}

func TestQuietReadSleepsUntilClose(t *testing.T) {
	c := open(t, socketcan.Options{})
	if fds := sh(t, "ls -l /proc/self/fd"); strings.Contains(fds, "socket") || strings.Contains(fds, "eventpoll") {
		t.Errorf("a child inherits descriptors:\n%s", fds)
	}
	ended := make(chan error)
	go func() {
		_, err := c.Read(make([]can.Record, 1))
		ended <- err
	}()
	time.Sleep(200 * time.Millisecond)
	var before, after unix.Rusage
	must(t, unix.Getrusage(unix.RUSAGE_SELF, &before))
	time.Sleep(2 * time.Second)
	must(t, unix.Getrusage(unix.RUSAGE_SELF, &after))
	// The sleep above and Go's own monitor take a few; a reader that polled would take 200.
	if n := after.Nvcsw - before.Nvcsw; n > 30 {
		t.Errorf("%d wake-ups in 2 s of silence", n)
	}
	must(t, c.Close())
	if err := <-ended; !errors.Is(err, os.ErrClosed) {
		t.Errorf("Read ended with %v", err)
	}
}

func TestFramesOutliveTheirInterface(t *testing.T) {
	sh(t, "ip link add brief mtu 16 type vcan")
	if _, err := socketcan.Open("brief", socketcan.Options{}); !errors.Is(err, socketcan.ErrDown) {
		t.Errorf("Open while down: %v", err)
	}
	sh(t, "ip link set brief up")
	c, err := socketcan.Open("brief", socketcan.Options{})
	must(t, err)
	defer c.Close()
	if err := c.Write(&can.Frame{Flags: can.FD}); err == nil || !strings.Contains(err.Error(), "CAN FD") {
		t.Errorf("an FD frame on a classic interface: %v", err)
	}
	sh(t, "cangen brief -g 0 -n 300; ip link del brief")
	read(t, c, 300)
	if _, err := c.Read(make([]can.Record, 1)); !errors.Is(err, socketcan.ErrAbsent) {
		t.Errorf("Read after removal: %v", err)
	}
	if _, err := socketcan.Open("lo", socketcan.Options{}); err == nil || !strings.Contains(err.Error(), "not a CAN interface") {
		t.Errorf("Open of the loopback: %v", err)
	}
}
