// Package trust tests signatures, extensions, tracing and roll-outs with real gateways and a real cloud.
package trust
