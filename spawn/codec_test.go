package spawn_test

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"
	"testing"

	"harnessgateway/spawn"
)

func ExampleParseRequest() {
	req, _ := spawn.ParseRequest(spawn.JSON, []byte(`{"agent_type": "echo_v1", "input_data": {"b": 2.0, "a": 1.5}, "constraints": {"memory": "64Mi"}}`))
	input, _ := spawn.Marshal(spawn.CBOR, req.InputData)
	fmt.Printf("%s %v %x\n", req.AgentType, req.Constraints.Memory, input)
	// Output: echo_v1 64Mi a26161f93e00616202
}

func TestNumbersStayExact(t *testing.T) {
	got, err := spawn.ParseObject(spawn.JSON, []byte("\ufeff"+`{"i": -9007199254740993, "u": 18446744073709551615, "f": 0.1, "whole": 3e2, "huge": 1e300}`+"\r\n"))
	want := spawn.Object{"i": int64(-9007199254740993), "u": uint64(math.MaxUint64), "f": 0.1, "whole": int64(300), "huge": 1e300}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, %v", got, err)
	}
}

func TestRefusalsNameFieldAndRule(t *testing.T) {
	inCBOR := func(input string) string {
		data, _ := hex.DecodeString(input)
		return "\xa2\x6aagent_type\x61x\x6ainput_data" + string(data)
	}
	for _, c := range []struct {
		e          spawn.Encoding
		body, want string
	}{
		{spawn.JSON, ``, "INVALID_REQUEST  syntax"},
		{spawn.JSON, `[]`, "INVALID_REQUEST  type"},
		{spawn.JSON, `{"agent_type":"x","input_data":{}} {}`, "INVALID_REQUEST  syntax"},
		{spawn.JSON, `{"agent_type":"x","input_data":{"a":1,"a":2}}`, "INVALID_REQUEST  syntax"},
		{spawn.JSON, "{\"agent_type\":\"x\",\"input_data\":{\"a\":\"\xff\"}}", "INVALID_REQUEST  syntax"},
		{spawn.JSON, `{"input_data":{}}`, "INVALID_REQUEST agent_type required"},
		{spawn.JSON, `{"agent_type":"x"}`, "INVALID_REQUEST input_data required"},
		{spawn.JSON, `{"agent_type":"x","input_data":[1]}`, "INVALID_REQUEST input_data type"},
		{spawn.JSON, `{"agent_type":"x","input_data":{"a":[1e999]}}`, "INVALID_REQUEST input_data.a[0] type"},
		{spawn.JSON, `{"agent_type":"x","input_data":{},"constraints":{"timeout":1}}`, "INVALID_REQUEST constraints.timeout unknown"},
		{spawn.JSON, `{"agent_type":"x","input_data":{},"constraints":{"cpu":"many"}}`, "INVALID_REQUEST constraints.cpu type"},
		{spawn.JSON, `{"agent_type":"x","input_data":{},"constraints":{"memory":"lots"}}`, "INVALID_REQUEST constraints.memory format"},
		{spawn.JSON, `{"input_data":` + strings.Repeat("[", 100), "TOO_LARGE  limit"},
		{spawn.JSON, `{"a":[` + strings.Repeat("0,", spawn.MaxValues) + `0]}`, "TOO_LARGE  limit"},
		{spawn.JSON, strings.Repeat(" ", spawn.MaxSize+1), "TOO_LARGE  limit"},
		{spawn.CBOR, inCBOR("a16161f97e00"), "INVALID_REQUEST input_data.a type"}, // NaN
		{spawn.CBOR, inCBOR("a161614100"), "INVALID_REQUEST input_data.a type"},   // bytes
		{spawn.CBOR, inCBOR("a16161c100"), "INVALID_REQUEST  syntax"},             // a tag
		{spawn.CBOR, inCBOR("a2616101616102"), "INVALID_REQUEST  syntax"},         // a key twice
		{spawn.CBOR, inCBOR("a10101"), "INVALID_REQUEST  syntax"},                 // a number as key
		{spawn.CBOR, inCBOR("a16161" + strings.Repeat("81", 65) + "00"), "TOO_LARGE  limit"},
		{spawn.CBOR, inCBOR("a16161" + strings.Repeat("81", 999) + "00"), "TOO_LARGE  limit"},
		{spawn.CBOR, "\x9f" + strings.Repeat("\xa0", spawn.MaxValues) + "\xff", "TOO_LARGE  limit"},
	} {
		_, err := spawn.ParseRequest(c.e, []byte(c.body))
		if e, ok := errors.AsType[*spawn.Error](err); !ok || fmt.Sprint(e.Code, " ", e.Field, " ", e.Rule) != c.want {
			t.Errorf("%.70q: got %#v, want %s", c.body, err, c.want)
		}
	}
}

func TestRefusalsSayWhatToWrite(t *testing.T) {
	for members, want := range map[string]string{
		`"priority": 9`:                       "priority: belongs under constraints",
		`"extension": []`:                     `did you mean "extensions"`,
		`"input": {}`:                         "input: is not one of agent_type, input_data,",
		`"constraints": {"timeout": 1}`:       "timeout_sec",
		`"constraints": {"priority": "high"}`: "takes a whole number, not this string",
		`"constraints": {"gpu": true}`:        "takes text",
		`"constraints": {"permissions": "a"}`: "takes a list",
		`"constraints": {"memory": 64}`:       "give a unit",
	} {
		req, err := spawn.ParseRequest(spawn.JSON, []byte(`{"agent_type": "x", "input_data": {}, `+members+`}`))
		if err == nil {
			err = req.Constraints.Validate()
		}
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", members, err, want)
		}
	}
}

func TestSizes(t *testing.T) {
	for text, want := range map[string]spawn.Size{"64Mi": 64 << 20, "1.5 gib": 3 << 29, "50MB": 50e6, "1000": 1000, "": -1, "-1Ki": -1, "Mi": -1, "1im": -1, "nan": -1, "9999999Ti": -1} {
		got := spawn.Size(-1)
		if err := got.UnmarshalText([]byte(text)); got != want || (err != nil) != (want < 0) {
			t.Errorf("%q: %d, %v; want %d", text, got, err, want)
		}
	}
}

// Whatever either encoding accepts has one normal form, and comes back the same through both.
func FuzzRequest(f *testing.F) {
	f.Add([]byte(`{"agent_type":"x","input_data":{"a":[1,2.5,"\"é:",null,{"b":1e21}]},"constraints":{"memory":1024,"priority":0},"task_id":"k"}`))
	f.Add([]byte("\xa2\x6aagent_type\x61x\x6ainput_data\xbf\x61a\x82\xf9\x3c\x00\x3b\x00\x00\x00\x00\x00\x00\x00\x01\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, from := range []spawn.Encoding{spawn.JSON, spawn.CBOR} {
			req, err := spawn.ParseRequest(from, data)
			if err != nil {
				continue
			}
			want, _ := spawn.Marshal(spawn.CBOR, req)
			for _, through := range []spawn.Encoding{spawn.JSON, spawn.CBOR} {
				encoded, _ := spawn.Marshal(through, req)
				back, err := spawn.ParseRequest(through, encoded)
				if got, _ := spawn.Marshal(spawn.CBOR, back); err != nil || !bytes.Equal(got, want) {
					t.Fatalf("%s through %s: %x became %x, %v", from, through, want, got, err)
				}
			}
		}
	})
}

func TestNormalizeGoesByKind(t *testing.T) {
	type flag bool
	type gear uint8
	got, err := spawn.Normalize(spawn.Object{"status": spawn.Failed, "flags": []flag{true}, "gears": []gear{1}, "n": json.Number("2.0")})
	if want := (spawn.Object{"status": "failed", "flags": []any{true}, "gears": []any{int64(1)}, "n": int64(2)}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, %v", got, err)
	}
	for _, v := range []any{json.RawMessage(`{}`), json.Number("many"), spawn.Code("\xff")} {
		if got, err := spawn.Normalize(spawn.Object{"v": v}); err == nil {
			t.Errorf("%#v became %#v", v, got)
		}
	}
}
