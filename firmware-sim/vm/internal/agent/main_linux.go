// Agent runs a test's commands inside its machine. Given an address it runs on the host instead,
// where QEMU starts it for each connection from the machine, and relays that to the address.
package main

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"harnessgateway/firmware-sim/vm/internal/control"
)

func main() {
	if len(os.Args) > 1 {
		relay(os.Args[1])
		return
	}
	l, err := net.Listen("tcp", ":"+control.Port)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(control.Ready)
	for {
		conn, err := l.Accept()
		if err != nil {
			log.Fatal(err)
		}
		go serve(conn)
	}
}

// relay prints nothing, since stderr is the connection too. A failure shows as its end.
func relay(address string) {
	guest, err := net.FileConn(os.Stdin)
	if err != nil {
		os.Exit(1)
	}
	host, err := net.Dial("tcp", address)
	if err != nil {
		os.Exit(1)
	}
	control.Splice(guest, host)
}

// session is one connection from the host.
type session struct {
	in  *gob.Decoder
	mu  sync.Mutex
	out *gob.Encoder
}

func (s *session) send(e control.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.out.Encode(e) // if the host has gone, there is nobody to tell
}

func (s *session) finish(code int, err error) {
	e := control.Event{Done: true, Code: code}
	if err != nil {
		e.Err = err.Error()
	}
	s.send(e)
}

func serve(conn net.Conn) {
	defer conn.Close()
	s := &session{in: gob.NewDecoder(control.Unbuffered{Reader: conn}), out: gob.NewEncoder(conn)}
	var req control.Request
	switch err := s.in.Decode(&req); {
	case err != nil:
		log.Print(err)
	case req.PowerOn != nil:
		s.finish(0, powerOn(req.PowerOn))
	case req.Address != "":
		peer, err := net.Dial(req.Network, req.Address)
		s.finish(0, err)
		if err == nil {
			defer peer.Close()
			control.Splice(conn, peer)
		}
	default:
		s.finish(s.run(req))
	}
}

// powerOn reseeds the kernel's generator, from which the boot ID is drawn when first read.
func powerOn(p *control.PowerOn) error {
	random, err := os.OpenFile("/dev/urandom", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer random.Close()
	_, err = random.Write(p.Seed[:])
	now := unix.NsecToTimeval(p.Time.UnixNano())
	return errors.Join(err, unix.IoctlSetInt(int(random.Fd()), unix.RNDRESEEDCRNG, 0), unix.Settimeofday(&now))
}

type writerFunc func([]byte)

func (w writerFunc) Write(b []byte) (int, error) {
	w(b)
	return len(b), nil
}

func (s *session) run(req control.Request) (code int, err error) {
	cmd := exec.Command("/bin/sh", "-ec", req.Command)
	cmd.Stdin = bytes.NewReader(req.Stdin)
	cmd.Stdout = writerFunc(func(b []byte) { s.send(control.Event{Stdout: b}) })
	cmd.Stderr = writerFunc(func(b []byte) { s.send(control.Event{Stderr: b}) })
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.WaitDelay = 2 * time.Second // what it left in the background may hold its output open
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	go func() {
		for sig := control.Signal(0); s.in.Decode(&sig) == nil; {
			_ = syscall.Kill(-cmd.Process.Pid, sig) // it may have just ended
		}
	}()
	if err := cmd.Wait(); cmd.ProcessState == nil {
		return 0, err
	}
	if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return cmd.ProcessState.ExitCode(), nil
}
