package link_test

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"harnessgateway/internal/corpus"
	"harnessgateway/internal/rig/rigtest"
	"harnessgateway/spawn"
)

// captureCost is bytes a sample.
type captureCost struct{ wire, worst, json, gzip float64 }

// sendCaptures sends each 7 s of a real drive's speeds by itself, over TLS, and counts all that the
// vehicle writes to its socket.
func sendCaptures(tb testing.TB) (cost captureCost) {
	drive, dbc := corpus.Path(tb, "drives", "toyota_rav4_highway.log"), corpus.Path(tb, "dbc", "toyota_2017.dbc")
	f := newFleet(tb, "").secure().online()
	f.truck.Write(rigtest.Files{"replay.yaml": fmt.Sprintf(`
vehicle: %s
can: [{interface: can0, dbc: [%q]}]
triggers:
  - name: speeds
    every: 7s
    spawn: %s
    capture:
      signals: [SPEED.SPEED, WHEEL_SPEEDS.WHEEL_SPEED_FL, WHEEL_SPEEDS.WHEEL_SPEED_FR, WHEEL_SPEEDS.WHEEL_SPEED_RL, WHEEL_SPEEDS.WHEEL_SPEED_RR]
      before: 5s
      after: 2s
`, name, dbc, echo)})

	var total float64
	for line := range strings.Lines(f.truck.Run("replay", "-c", "replay.yaml", "--can", drive)) {
		var req spawn.Request
		var counted struct {
			Input struct {
				Capture map[string]struct{ V []float64 }
			} `json:"input_data"`
		}
		rigtest.Check(tb, json.Unmarshal([]byte(line), &req))
		rigtest.Check(tb, json.Unmarshal([]byte(line), &counted))
		var samples float64
		for _, signal := range counted.Input.Capture {
			samples += float64(len(signal.V))
		}
		before := f.link.Traffic().Up
		req.Constraints.Reply = spawn.ReplyNone
		arrived := wantEnd(tb, f.truck.Spawn(req), "", f.truck, f.cloud)
		sent := float64(f.link.Traffic().Up - before)

		text, _ := json.Marshal(req.InputData) // it has just come from JSON
		if got, _ := json.Marshal(arrived.InputData); !bytes.Equal(got, text) {
			tb.Fatal("the capture has changed on the way")
		}
		var zipped bytes.Buffer
		z := gzip.NewWriter(&zipped)
		_, _ = z.Write(text) // a buffer takes all
		rigtest.Check(tb, z.Close())
		cost = captureCost{cost.wire + sent, max(cost.worst, sent/samples), cost.json + float64(len(text)), cost.gzip + float64(zipped.Len())}
		total += samples
	}
	if total < 20_000 {
		tb.Fatalf("only %v samples", total)
	}
	return captureCost{cost.wire / total, cost.worst, cost.json / total, cost.gzip / total}
}

func TestACaptureCostsLittleMoreThanAByteASample(t *testing.T) {
	cost := sendCaptures(t)
	if t.Logf("bytes a sample: %+.2f", cost); cost.worst > 1.2 {
		t.Error("want at most 1.2 on the wire")
	}
}

const reeferDBC = `BO_ 256 POSITION: 8 X
 SG_ LAT : 0|32@1- (1E-007,0) [0|0] "deg" X
 SG_ LON : 32|32@1- (1E-007,0) [0|0] "deg" X
BO_ 257 REEFER: 2 X
 SG_ TEMP : 0|16@1- (0.1,0) [0|0] "C" X
`

// reeferLog has another position and temperature for each report, so that none is cheaper than a
// moving truck's.
func reeferLog(reports int, period time.Duration) string {
	var log strings.Builder
	r, le := rand.New(rand.NewPCG(1, 1)), binary.LittleEndian
	lat, lon := uint32(577_089_000), uint32(119_746_000)
	for at := time.Duration(0); at < time.Duration(reports)*period; at += min(period/2, time.Second) {
		lat, lon = lat+r.Uint32N(50_000), lon+r.Uint32N(50_000)
		stamp := fmt.Sprintf("(%.6f) can0", 1.7e9+at.Seconds())
		fmt.Fprintf(&log, "%s 100#%X\n%[1]s 101#%[3]X\n", stamp, le.AppendUint32(le.AppendUint32(nil, lat), lon), le.AppendUint16(nil, uint16(-200+r.IntN(30))))
	}
	return log.String()
}

// A truck reports every 30 s with max_delay at 5 minutes, on a clock that runs HARNESS_SPEEDUP times as
// fast. HARNESS_MINUTES=1440 makes it a whole day.
func TestPeriodicReportsCostUnderTenMBAMonth(t *testing.T) {
	speedup, reports := time.Duration(setting(t, "HARNESS_SPEEDUP", 1000)), 2*setting(t, "HARNESS_MINUTES", 60)
	period, delay := 30*time.Second/speedup, 5*time.Minute/speedup
	f := newFleet(t, "").secure()
	f.cloud.Write(rigtest.Agent("reefer_report_v1", rigtest.Endpoint(t, func(spawn.Object) spawn.Object { return spawn.Object{} })))
	f.truck.Write(rigtest.Agent("reefer_report_v1"))
	f.truck.Write(rigtest.Files{"reefer.dbc": reeferDBC, "reefer.log": reeferLog(reports+1000, period)})
	f.truck.Configure(`
cloud: {max_delay: %v}
can: [{log: reefer.log, dbc: [reefer.dbc]}]
triggers:
  - {name: report, every: %v, input: {lat: POSITION.LAT, lon: POSITION.LON, temp_c: REEFER.TEMP}, spawn: reefer_report_v1, constraints: {reply: none}}
`, delay, period)
	f.online()
	connecting := f.link.Traffic()
	var received uint64
	for received < uint64(reports) {
		time.Sleep(delay)
		received = until(f.cloud, func(s status) bool { return s.Link.Received > received }).Link.Received
	}
	all := f.link.Traffic()

	// A busy machine makes batches longer and fewer, so the month is also reckoned by the batch.
	const month = 30 * 24 * time.Hour
	bytes, batches := float64(all.Billed()-connecting.Billed()), float64(all.Packets-connecting.Packets)/2
	monthly := 30*float64(connecting.Billed()) + bytes*max(float64(month/(30*time.Second))/float64(received), float64(month/(330*time.Second))/batches)
	t.Logf("%d reports in %.0f batches: %+v, billed %d, of which %d to connect; %.2f MB a month with a connection a day",
		received, batches, all, all.Billed(), connecting.Billed(), monthly/1e6)
	if monthly > 10e6 {
		t.Error("want at most 10 MB")
	}
	if counted := statusOf(f.truck).Link.Total; counted < all.Billed()*9/10 {
		t.Errorf("the gateway's own count is %d", counted)
	}
}

// Go turns TCP keep-alives on by default, every 15 s, which would cost 18 MB a month unseen.
func TestNeitherEndSendsTCPKeepAlives(t *testing.T) {
	f := newFleet(t, "")
	f.truck.Configure("cloud: {broker: 'mqtt://%s'}", f.cloud.MQTT)
	f.online()
	_, port, _ := strings.Cut(f.cloud.MQTT, ":")
	number, _ := strconv.Atoi(port)
	rigtest.Eventually(t, func() error {
		table, err := os.ReadFile("/proc/net/tcp")
		if err != nil {
			t.Skip("needs Linux: ", err)
		}
		var timers []string
		for line := range strings.Lines(string(table)) {
			const established = "01"
			if fields := strings.Fields(line); strings.Contains(fields[1]+fields[2], fmt.Sprintf("0100007F:%04X", number)) && fields[3] == established {
				timers = append(timers, fields[5][:2])
			}
		}
		if fmt.Sprint(timers) != "[00 00]" {
			return fmt.Errorf("the sockets have timers %v, where 02 is the keep-alive", timers)
		}
		return nil
	})
}
