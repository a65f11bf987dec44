package task

import (
	"errors"
	"fmt"

	"harnessgateway/internal/codec"
	"harnessgateway/spawn"
)

// Payload is a task's input or output as stores and the link carry it, without looking inside.
type Payload struct {
	Encoding Encoding `cbor:"1,keyasint,omitempty"`
	Data     []byte   `cbor:"2,keyasint,omitempty"`
	KeyID    string   `cbor:"3,keyasint,omitempty"` // the key that encrypts Data
}

// Encoding says how a payload's bytes become an object.
type Encoding uint8

// The encodings.
const (
	Packed     Encoding = iota // CBOR, in which a byte string is a column of numbers
	PackedZstd                 // the same in a zstd frame
)

// compressFrom leaves small payloads to the link, which compresses a whole batch far better.
const compressFrom = 512

// Encode packs an object that is in normal form.
func Encode(o spawn.Object) (Payload, error) {
	var packed any = o
	if o == nil || has[[]any](o) {
		packed = packColumns(o, map[string]int{})
	}
	data, err := codec.Marshal(packed)
	if err != nil {
		return Payload{}, err
	}
	if len(data) > spawn.MaxSize {
		return Payload{}, &spawn.Error{Code: spawn.CodeTooLarge, Rule: "limit", Message: "larger than 16 MiB in CBOR"}
	}
	if len(data) >= compressFrom {
		if small, ok := codec.Compress(data); ok {
			return Payload{Encoding: PackedZstd, Data: small}, nil
		}
	}
	return Payload{Data: data}, nil
}

// Decode returns the payload's object in normal form. The payload may come from anyone.
func (p Payload) Decode() (spawn.Object, error) {
	data := p.Data
	switch {
	case p.KeyID != "":
		return nil, fmt.Errorf("it is encrypted with key %q, which this node lacks", p.KeyID)
	case p.Encoding == PackedZstd:
		var err error
		if data, err = codec.Decompress(data); err != nil {
			return nil, err
		}
	case p.Encoding != Packed:
		return nil, fmt.Errorf("unknown payload encoding %d", p.Encoding)
	}
	budget := spawn.MaxValues - codec.CountItems(data)
	if budget < 0 {
		return nil, errTooManyValues
	}
	var o spawn.Object
	if err := codec.Unmarshal(data, &o); err != nil {
		return nil, err
	}
	if o == nil {
		return nil, errors.New("it is not an object")
	}
	if has[[]byte](o) {
		if _, err := (&unpacker{budget: budget}).unpack(o); err != nil {
			return nil, err
		}
	}
	return spawn.Normalize(o)
}

var errTooManyValues = fmt.Errorf("more than %d keys and values", spawn.MaxValues)
