package codec

import (
	"fmt"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// MaxDecompressed bounds what Decompress will produce: the largest payload and its envelope.
const MaxDecompressed = 17 << 20

// Built on first use, and small: the defaults cost 5 MiB of a board's memory.
var (
	compressor = sync.OnceValues(func() (*zstd.Encoder, error) {
		return zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithLowerEncoderMem(true),
			zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithAllLitEntropyCompression(true),
			zstd.WithWindowSize(128<<10), zstd.WithEncoderCRC(false))
	})
	decompressor = sync.OnceValues(func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true),
			zstd.WithDecoderMaxMemory(MaxDecompressed))
	})
)

// Compress returns data as a zstd frame, and whether that is worth using.
func Compress(data []byte) ([]byte, bool) {
	const tooShort, envelope = 128, 8
	if len(data) < tooShort {
		return nil, false
	}
	enc, err := compressor()
	if err != nil {
		return nil, false
	}
	// Growing by steps would leave several copies of a large result as garbage.
	out := enc.EncodeAll(data, make([]byte, 0, enc.MaxEncodedSize(len(data))))
	if len(out) < cap(out)/2 {
		out = slices.Clone(out)
	}
	return out, len(out)+envelope < len(data)
}

// Decompress undoes Compress, and refuses to produce more than MaxDecompressed bytes.
func Decompress(data []byte) ([]byte, error) {
	dec, err := decompressor()
	if err != nil {
		return nil, err
	}
	out, err := dec.DecodeAll(data, nil)
	if err != nil {
		return nil, fmt.Errorf("zstd: %w", err)
	}
	return out, nil
}
