package cli

import (
	"os"
	"path/filepath"
	"strings"
)

// Installed returns the default for -c: file, such as gateway.yaml, if it is here, or else its
// place in /etc/harness-gateway on a machine that has that folder.
func Installed(file string) string {
	dir := "/etc/harness-" + strings.TrimSuffix(file, filepath.Ext(file))
	if _, err := os.Lstat(file); err == nil {
		return file
	}
	if _, err := os.Stat(dir); err != nil {
		return file
	}
	return filepath.Join(dir, file)
}
