// Command harness-gateway is the vehicle's daemon, its offline tools and its client.
package main

import (
	"os"

	"harnessgateway/internal/cli"
	"harnessgateway/internal/doctor"
	"harnessgateway/internal/gateway"
	"harnessgateway/internal/starter"
)

func main() {
	root := gateway.Command()
	root.AddCommand(starter.Command(), doctor.Command())
	os.Exit(cli.Main(root))
}
