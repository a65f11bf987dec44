// Command harness-cloud is the cloud scheduler, its certificate authority and its client.
package main

import (
	"os"

	"harnessgateway/internal/cli"
	"harnessgateway/internal/cloud"
)

func main() { os.Exit(cli.Main(cloud.Command())) }
