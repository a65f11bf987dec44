// Package inputs holds the benchmarks of the real gateway reading recordings, each beside its peer.
package inputs
