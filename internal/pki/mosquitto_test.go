//go:build system

package pki

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os/exec"
	"os/user"
	"path/filepath"
	"testing"
	"time"

	"harnessgateway/internal/conf"
	"harnessgateway/internal/rig"
)

func TestSystemMosquittoHonoursTheFiles(t *testing.T) {
	path, err := exec.LookPath("mosquitto")
	if err != nil {
		if path, err = exec.LookPath("/usr/sbin/mosquitto"); err != nil {
			t.Fatal("Mosquitto is missing: apt-get install mosquitto")
		}
	}
	f := newFleet(t)
	server, kept, lost := f.server(), f.vehicle("kept"), f.vehicle("lost")
	f.revoke("lost")
	addr := must(rig.FreeAddr())
	host, port, _ := net.SplitHostPort(addr)
	config := filepath.Join(t.TempDir(), "mosquitto.conf")
	overwrite(t, conf.Path(config), fmt.Appendf(nil,
		"user %s\nlistener %s %s\ncafile %s\ncertfile %s\nkeyfile %s\ncrlfile %s\nrequire_certificate true\nuse_identity_as_username true\n",
		must(user.Current()).Username, port, host, server.CA, server.Cert, server.Key, server.CRL))
	broker := exec.CommandContext(t.Context(), path, "-c", config)
	broker.Stderr = t.Output()
	if err := broker.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = broker.Wait() }) // killed as the test's context ends
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if err := rig.Wait(ctx, rig.Listening(addr)); err != nil {
		t.Fatal(err)
	}

	connect := func(files Files) error {
		conn, err := tls.Dial("tcp", addr, must(Client(files, func() (time.Time, bool) { return time.Unix(0, 0), false })))
		if err != nil {
			return err
		}
		defer conn.Close()
		_, _ = io.WriteString(conn, "\x10\x0d\x00\x04MQTT\x04\x02\x00\x3c\x00\x01x") // CONNECT; the read says why, if this fails
		ack := make([]byte, 4)
		if _, err := io.ReadFull(conn, ack); err != nil {
			return err
		}
		if string(ack) != "\x20\x02\x00\x00" {
			return fmt.Errorf("CONNACK % x", ack)
		}
		return nil
	}
	wantError(t, connect(kept), "")
	wantError(t, connect(lost), "revoked certificate")
}
