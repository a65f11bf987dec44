// Package workers tests harness-worker and the cloud together, as real processes.
package workers
