package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"harnessgateway/internal/cli"
	"harnessgateway/internal/vehicle"
	"harnessgateway/spawn"
)

func (g *gateway) signals() spawn.Object { return g.vehicle.Load().Signals() }

func (g *gateway) feed(values spawn.Object) error { return g.vehicle.Load().Feed(values) }

func badParameter(name, message string) error {
	return &spawn.Error{Code: spawn.CodeInvalidRequest, Field: name, Rule: "format", Message: message}
}

const maxMatches = 10_000

func (g *gateway) searchSignals(ctx context.Context, q url.Values) (vehicle.Matches, error) {
	limit, err := strconv.Atoi(cmp.Or(q.Get("limit"), "50"))
	if err != nil || limit < 1 || limit > maxMatches {
		return vehicle.Matches{}, badParameter("limit", fmt.Sprintf("must be from 1 to %d", maxMatches))
	}
	if len(q.Get("q")) > 256 {
		return vehicle.Matches{}, badParameter("q", "is limited to 256 bytes")
	}
	return g.vehicle.Load().Search(ctx, q.Get("q"), limit), nil
}

// sample is an event of /v1/signals/watch.
type sample struct {
	Time   float64      `json:"time"`
	Values spawn.Object `json:"values"`
}

func (g *gateway) watchSignals(ctx context.Context, q url.Values) (iter.Seq[sample], error) {
	interval, err := time.ParseDuration(cmp.Or(q.Get("interval"), "200ms"))
	if err != nil || interval < 20*time.Millisecond || interval > time.Minute {
		return nil, badParameter("interval", "must be from 20ms to 1m")
	}
	samples, err := g.vehicle.Load().Watch(ctx, q["name"], interval)
	return func(yield func(sample) bool) {
		samples(func(values spawn.Object) bool {
			return yield(sample{float64(g.clock.Now().Time().UnixMilli()) / 1e3, values})
		})
	}, err
}

func signalsCommand() *cobra.Command {
	return cli.Show(program, "signals", "Show the present values of named and external signals, vars and the fix", "/v1/signals",
		func(values spawn.Object, t *cli.Table) {
			t.Row("SIGNAL", "VALUE")
			for _, name := range slices.Sorted(maps.Keys(values)) {
				text := []byte("unknown")
				if values[name] != nil {
					text, _ = json.Marshal(values[name]) // it came as JSON
				}
				t.Row(name, string(text))
			}
		})
}
