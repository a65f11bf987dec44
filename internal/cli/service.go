package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// Where the gateway's package puts things.
const (
	Service      = "harness-gateway" // the unit, and its user
	ServiceState = "/var/lib/" + Service
	ServiceShare = "/usr/share/" + Service
	// NetAdmin is the drop-in with which the service may set interfaces up, and GrantNetAdmin puts it there.
	NetAdmin      = "/etc/systemd/system/" + Service + ".service.d/net-admin.conf"
	GrantNetAdmin = "sudo install -D -m 644 " + ServiceShare + "/net-admin.conf " + NetAdmin + " && sudo systemctl daemon-reload"
)

// installed returns the default for -c: file, such as gateway.yaml, if it is here, or else its
// place in /etc/harness-gateway on a machine that has that folder.
func installed(file string) string {
	dir := "/etc/harness-" + strings.TrimSuffix(file, filepath.Ext(file))
	if _, err := os.Lstat(file); err == nil {
		return file
	}
	if _, err := os.Stat(dir); err != nil {
		return file
	}
	return filepath.Join(dir, file)
}

// OfService reports whether a configuration file is the service's.
func OfService(file string) bool {
	dir, _ := filepath.Abs(filepath.Dir(file))
	return dir == "/etc/"+Service
}

// Shell joins words into a command for the user to paste.
func Shell(words ...string) string {
	plainWord := regexp.MustCompile(`^[\w./:=@+,-]+$`)
	quoted := make([]string, len(words))
	for i, w := range words {
		if quoted[i] = w; !plainWord.MatchString(w) {
			quoted[i] = "'" + strings.ReplaceAll(w, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
