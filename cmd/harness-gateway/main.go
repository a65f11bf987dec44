// Command harness-gateway is the vehicle's daemon, its offline tools and its client.
package main

import (
	"os"

	"harnessgateway/internal/cli"
	"harnessgateway/internal/gateway"
)

func main() { os.Exit(cli.Main(gateway.Command())) }
