package mqtt

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"harnessgateway/bridge/internal/wire"
)

func TestParseBroker(t *testing.T) {
	for address, want := range map[string]string{
		"mqtt://host": "plain", "\tMQTTS://host:8883\n": "secure", "wss://host/mqtt": "secure", "ws://[::1]:80": "plain",
		"host:1883": "must be an address", "http://host": "must be an address", "mqtt://": "must be an address", "mqtt://me:secret@host": "must not hold credentials",
	} {
		_, secure, err := ParseBroker(address)
		got := map[bool]string{false: "plain", true: "secure"}[secure]
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("%q: got %q, want %q", address, got, want)
		}
	}
}

func packet(size int) []byte {
	return append(binary.AppendUvarint([]byte{0x30}, uint64(size)), bytes.Repeat([]byte{0xFF}, size)...)
}

func TestAnOversizedPacketIsSkippedAndReported(t *testing.T) {
	var skipped int
	stream := slices.Concat(packet(0), packet(wire.MaxPacket), packet(2*wire.MaxPacket), packet(200))
	got, err := io.ReadAll(&bounded{r: bufio.NewReader(iotest.HalfReader(bytes.NewReader(stream))), oversized: func(error) { skipped++ }})
	if err != nil || skipped != 1 || !bytes.Equal(got, slices.Concat(packet(0), packet(wire.MaxPacket), packet(200))) {
		t.Errorf("%d bytes passed and %d packets were skipped: %v", len(got), skipped, err)
	}
	if _, err := io.ReadAll(&bounded{r: bufio.NewReader(bytes.NewReader(bytes.Repeat([]byte{0xFF}, 9)))}); err == nil {
		t.Error("a length of five bytes has passed")
	}
}
