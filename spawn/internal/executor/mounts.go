package executor

import (
	"maps"
	"slices"

	"harnessgateway/internal/conf"
	"harnessgateway/spawn/internal/sandbox"
)

// Mount is a path that a container sees as its host does.
type Mount struct {
	Path  conf.Path
	Write bool
}

// Mounts lists each granted path once, a folder before what is in it.
func Mounts(grants []sandbox.Grant) (list []Mount) {
	writable := map[conf.Path]bool{}
	for _, g := range grants {
		for _, path := range slices.Concat(g.Read, g.Write) {
			writable[path] = writable[path] || slices.Contains(g.Write, path)
		}
	}
	for _, path := range slices.Sorted(maps.Keys(writable)) {
		list = append(list, Mount{path, writable[path]})
	}
	return list
}
