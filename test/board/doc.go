// Package board tests the cross-compiled gateway as a user runs it: on the emulated ARM board of
// firmware-sim/vm, with a real cloud on the host. The tests have the build tag system.
package board
