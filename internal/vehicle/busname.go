package vehicle

import (
	"cmp"
	"path/filepath"
	"strings"
)

// BusName returns the bus's name, or else its interface's, or else its log's without the extension.
func (c BusConfig) BusName() string {
	stem, _, _ := strings.Cut(filepath.Base(string(c.Log)), ".")
	return cmp.Or(c.Name, c.Interface, stem)
}
