// Command harness-worker runs the cloud's tasks on another machine, in containers or in Kubernetes.
package main

import (
	"os"

	"harnessgateway/spawn/worker"
)

func main() { os.Exit(worker.Main()) }
