package gateway

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"harnessgateway/internal/cli"
	"harnessgateway/spawn"
)

func (g *gateway) signals() spawn.Object { return g.vehicle.Load().Signals() }

func (g *gateway) feed(values spawn.Object) error { return g.vehicle.Load().Feed(values) }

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
