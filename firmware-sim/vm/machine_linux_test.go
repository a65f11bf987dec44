//go:build system

package vm_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"time"

	"harnessgateway/firmware-sim/vm"
)

func serve(t *testing.T) (port int) {
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "host", r.URL.Path) }))
	t.Cleanup(s.Close)
	return s.Listener.Addr().(*net.TCPAddr).Port
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func TestSystemMachine(t *testing.T) {
	open, closed := serve(t), serve(t)
	began := time.Now()
	m := vm.Boot(t, vm.Config{DiskMB: 32, HostPorts: []int{open}, Files: map[string]string{"/etc/doc.go": "doc.go"}})
	t.Logf("built and booted in %v", time.Since(began))

	expect(t, "result", m.Start("uname -m; echo oops >&2; exit 3").Wait(), vm.Result{Stdout: "aarch64\n", Stderr: "oops\n", Code: 3})
	expect(t, "given file", m.Run("tail -1 /etc/doc.go"), "package vm\n")
	data := bytes.Repeat([]byte{0, 1, '\n', 0xFF}, 1<<16)
	m.WriteFile("/tmp/it's here/data", data)
	expect(t, "written file", m.Run("cat /tmp/it*/data | sha256sum")[:64], fmt.Sprintf("%x", sha256.Sum256(data)))
	p := m.Start("echo waiting; exec sleep 1000")
	p.WaitFor("waiting")
	p.Signal(syscall.SIGTERM)
	expect(t, "status after a signal", p.Wait().Code, 128+int(syscall.SIGTERM))

	m.Run("tc qdisc add dev uplink root netem loss 100%; tc qdisc del dev uplink root")
	if r := m.Start(fmt.Sprintf("timeout 3 wget -qO- http://10.0.2.2:%d/", closed)).Wait(); r.Code == 0 {
		t.Errorf("the machine reached a host port that it was not given: %+v", r)
	}

	web := "http://" + m.Forward("tcp", "127.0.0.1:80") + "/synced"
	bootIDs := map[string]bool{}
	const cuts = 5
	for i := range cuts {
		bootIDs[m.Run("cat /proc/sys/kernel/random/boot_id")] = true
		expect(t, "two connections to the host", m.Run(fmt.Sprintf("for n in a b; do wget -qO- http://%s:%d/$n; done", vm.Host, open)), "host/ahost/b")
		m.Run("printf x >>/data/synced; sync; httpd -p 127.0.0.1:80 -h /data")
		reply, err := http.Get(web)
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(reply.Body)
		reply.Body.Close()
		expect(t, "synced file, through a forward", string(body), strings.Repeat("x", i+1))

		p := m.Start("echo lost >/data/unsynced; echo written; exec sleep 1000")
		p.WaitFor("written")
		began := time.Now()
		m.PowerCut()
		expect(t, "status after a power cut", p.Wait().Code, -1)
		m.PowerOn()
		t.Logf("power cycle took %v", time.Since(began))
		expect(t, "unsynced file", m.Start("cat /data/unsynced").Wait().Stdout, "")
	}
	expect(t, "distinct boot IDs", len(bootIDs), cuts)
}
