package cloud

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"harnessgateway/bridge"
	"harnessgateway/internal/cli"
	"harnessgateway/spawn"
)

// Vehicles is the answer of /v1/vehicles.
type Vehicles struct {
	Vehicles []bridge.Presence `json:"vehicles"`
	Next     string            `json:"next,omitempty"`
}

func stateOf(v bridge.Presence) string {
	if v.Online {
		return "online"
	}
	return "offline"
}

func (c *cloud) vehicles(_ context.Context, q url.Values) (page Vehicles, err error) {
	limit, err := strconv.Atoi(cmp.Or(q.Get("limit"), strconv.Itoa(spawn.MaxLimit)))
	if err != nil || limit < 1 || limit > spawn.MaxLimit {
		return page, &spawn.Error{Code: spawn.CodeInvalidRequest, Field: "limit", Rule: "range", Message: fmt.Sprintf("must be between 1 and %d", spawn.MaxLimit)}
	}
	state := strings.ToLower(q.Get("state"))
	if state != "" && state != "online" && state != "offline" {
		return page, &spawn.Error{Code: spawn.CodeInvalidRequest, Field: "state", Rule: "range", Message: "must be online or offline"}
	}
	page.Vehicles = c.link.Load().Page(q.Get("next"), limit+1, func(v bridge.Presence) bool { return state == "" || state == stateOf(v) })
	if len(page.Vehicles) > limit {
		page.Vehicles, page.Next = page.Vehicles[:limit], page.Vehicles[limit-1].Vehicle
	}
	return page, nil
}

func vehiclesCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "vehicles", Short: "List the vehicles with their presence and health", Args: cobra.NoArgs}
	state := cmd.Flags().String("state", "", "only those that are `online`, or offline")
	return program.Command(cmd, func(s cli.Session, _ []string) error {
		all := Vehicles{Vehicles: []bridge.Presence{}}
		for more := true; more; more = all.Next != "" {
			body, err := s.Open(cmd.Context(), "/v1/vehicles?"+url.Values{"state": {*state}, "next": {all.Next}}.Encode())
			if err != nil {
				return err
			}
			var page Vehicles
			err = json.NewDecoder(body).Decode(&page)
			if body.Close(); err != nil {
				return err
			}
			all = Vehicles{append(all.Vehicles, page.Vehicles...), page.Next}
		}
		if s.JSON {
			return json.NewEncoder(s.Out).Encode(all)
		}
		t := cli.NewTable(s.Out)
		all.print(t)
		return t.Flush()
	})
}
