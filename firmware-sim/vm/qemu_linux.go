package vm

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"harnessgateway/firmware-sim/vm/internal/control"
)

// qemu is one run of the emulator, from power on to power off.
type qemu struct {
	cmd        *exec.Cmd
	monitorIn  io.Writer
	monitorOut *bufio.Reader
	exited     chan struct{}
	control    string // the host address that leads to the agent
}

// The files in a machine's folder, where QEMU runs. Relative names need no quoting in its options.
const (
	initramfsFile = "initramfs"
	diskFile      = "disk.img"
	snapshotFile  = "snapshot"
	consoleFile   = "console.log"
	relayFile     = "relay"
)

// Skipping self-tests, and set-up for tracing and hardening, takes seconds off an emulated boot.
const kernelArgs = "console=ttyAMA0 quiet panic=-1 nokaslr mitigations=off cryptomgr.notests init_on_alloc=0 " +
	"audit=0 ipv6.disable=1 rodata=off initcall_blacklist=tracer_init_tracefs,ftrace_check_for_weak_functions"

func qemuArgs(kernel string, c Config) []string {
	var uplink strings.Builder
	for _, port := range c.HostPorts {
		// With a command, QEMU makes a connection for each of the guest's; with an address, only one.
		fmt.Fprintf(&uplink, ",guestfwd=tcp:%s:%d-cmd:./%s 127.0.0.1:%[2]d", Host, port, relayFile)
	}
	args := []string{
		"-accel", "tcg", "-M", "virt", "-cpu", "cortex-a53", "-smp", strconv.Itoa(c.CPUs), "-m", strconv.Itoa(c.MemoryMB),
		"-nodefaults", "-display", "none", "-no-reboot", "-monitor", "stdio",
		"-chardev", "file,id=console,append=on,path=" + consoleFile, "-serial", "chardev:console",
		"-kernel", kernel, "-initrd", initramfsFile, "-append", kernelArgs,
		"-netdev", "user,id=control,restrict=on,ipv6=off,net=10.0.1.0/24,hostfwd=tcp:127.0.0.1:0-10.0.1.15:" + control.Port,
		"-netdev", "user,id=uplink,restrict=on,ipv6=off" + uplink.String(),
		// The kernel numbers these from the last to the first.
		"-device", "virtio-net-device,netdev=uplink", "-device", "virtio-net-device,netdev=control",
	}
	if c.DiskMB > 0 {
		// What QEMU has written outlives it in the host's cache, so the host need not sync.
		args = append(args, "-drive", "id=disk,if=none,format=raw,cache=unsafe,file="+diskFile, "-device", "virtio-blk-device,drive=disk")
	}
	return args
}

var forwardedPort = regexp.MustCompile(`HOST_FORWARD\]\s+\d+\s+127\.0\.0\.1\s+(\d+)`)

func startQEMU(dir string, args []string) (*qemu, error) {
	log, err := os.OpenFile(filepath.Join(dir, consoleFile), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	q := &qemu{cmd: exec.Command("qemu-system-aarch64", args...), exited: make(chan struct{})}
	q.cmd.Dir, q.cmd.Stderr = dir, log
	q.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} // a test that times out runs no clean-up
	if q.monitorIn, err = q.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	out, err := q.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	q.monitorOut = bufio.NewReader(out)
	if err := q.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = q.cmd.Wait() // it is always killed
		close(q.exited)
	}()

	var networks string
	if _, err = q.untilPrompt(); err == nil {
		networks, err = q.monitor("info usernet")
	}
	port := forwardedPort.FindStringSubmatch(networks)
	if port == nil {
		q.kill()
		return nil, errors.Join(fmt.Errorf("QEMU forwards no port: %q", networks), err)
	}
	q.control = "127.0.0.1:" + port[1]
	return q, nil
}

// monitor runs a command of QEMU's monitor to its end.
func (q *qemu) monitor(command string) (string, error) {
	if _, err := fmt.Fprintln(q.monitorIn, command); err != nil {
		return "", err
	}
	return q.untilPrompt()
}

func (q *qemu) untilPrompt() (string, error) {
	var text strings.Builder
	for !strings.HasSuffix(text.String(), "(qemu) ") {
		word, err := q.monitorOut.ReadString(' ')
		if err != nil {
			return "", fmt.Errorf("QEMU has ended: %w", err)
		}
		text.WriteString(word)
	}
	return text.String(), nil
}

// snapshot saves the running machine, less its disk, for a later -incoming.
func (q *qemu) snapshot() error {
	for _, command := range []string{"migrate_set_parameter max-bandwidth 100G", `migrate "exec:cat >` + snapshotFile + `"`, "cont"} {
		if _, err := q.monitor(command); err != nil {
			return err
		}
	}
	status, err := q.monitor("info migrate")
	if err == nil && !strings.Contains(status, "completed") {
		err = fmt.Errorf("snapshot failed: %s", status)
	}
	return err
}

func (q *qemu) kill() {
	_ = q.cmd.Process.Kill() // it may have ended already
	<-q.exited
}
