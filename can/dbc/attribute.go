package dbc

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"harnessgateway/can"
)

// The attributes that bear on decoding.
const (
	attrCycleTime   = "GenMsgCycleTime"
	attrFormat      = "VFrameFormat"
	attrProtocol    = "ProtocolType"
	attrMessageName = "SystemMessageLongSymbol"
	attrSignalName  = "SystemSignalLongSymbol"
)

// attributes holds what a file says for all its messages.
type attributes struct {
	formats                     []string // the values of VFrameFormat, by number
	format, cycleTime, protocol string
}

// vectorFormats is for files that number VFrameFormat without defining it as an enumeration.
var vectorFormats = []string{0: "StandardCAN", 1: "ExtendedCAN", 3: "J1939PG", 14: "StandardCAN_FD", 15: "ExtendedCAN_FD"}

// define reads: BA_DEF_ [object] "name" type …
func (a *attributes) define(f *fields) {
	if f.peek().kind == tokenKeyword {
		f.take(tokenKeyword, "")
	}
	if f.value() != attrFormat || f.value() != "ENUM" {
		return
	}
	a.formats = nil
	for f.more() {
		a.formats = append(a.formats, f.value())
		f.skip(",")
	}
}

// setDefault reads: BA_DEF_DEF_ "name" value
func (a *attributes) setDefault(f *fields) {
	switch f.value() {
	case attrFormat:
		a.format = f.value()
	case attrCycleTime:
		a.cycleTime = f.value()
	case attrProtocol:
		a.protocol = f.value()
	}
}

// attribute reads: BA_ "name" [BO_ id | SG_ id signal | …] value
func (p *parser) attribute(f *fields) {
	name := f.value()
	object := ""
	if f.peek().kind == tokenKeyword {
		object = f.take(tokenKeyword, "").text
	}
	switch {
	case object == "" && name == attrProtocol:
		p.attributes.protocol = f.value()
	case object == "SG_" && name == attrSignalName:
		m, signals := p.signalsNamed(f)
		long := f.value()
		if f.err == nil && long != "" {
			f.err = m.rename(signals, long)
		}
	case object == "BO_" && (name == attrMessageName || name == attrFormat || name == attrCycleTime):
		m := p.messageNamed(f)
		switch value := f.value(); {
		case f.err != nil:
		case name == attrMessageName:
			m.Name = cmp.Or(value, m.Name)
		case name == attrFormat:
			m.format = value
		default:
			m.cycleTime = value
		}
	}
}

// rename gives signals their long name. Later statements may use either name.
func (m *messageDraft) rename(signals []*signalDraft, long string) error {
	switch holders := m.byName[long]; {
	case len(holders) == 0:
		m.byName[long] = signals
	case holders[0] != signals[0] && holders[0].Name == long:
		return fmt.Errorf("message %.80s already has a signal %.80s", m.Name, long)
	}
	for _, s := range signals {
		s.Name = long
	}
	return nil
}

func (a *attributes) formatName(value string) string {
	names := a.formats
	if names == nil {
		names = vectorFormats
	}
	if i, err := strconv.Atoi(value); err == nil && i >= 0 && i < len(names) {
		return names[i]
	}
	return value
}

func (p *parser) applyAttributes(m *messageDraft) {
	a := &p.attributes
	format := a.formatName(cmp.Or(m.format, a.format))
	// A message's own format outranks the file's protocol; a mere default does not.
	m.J1939 = m.Extended && (format == "J1939PG" || m.format == "" && usesPGNs(a.protocol))
	m.FD = strings.HasSuffix(format, "_FD") || !m.J1939 && m.Size > can.MaxClassicLen && m.Size <= can.MaxLen

	const day = 24 * 60 * 60 * 1000
	text := cmp.Or(m.cycleTime, a.cycleTime, "0")
	if ms, err := strconv.ParseFloat(text, 64); err == nil && ms >= 0 && ms <= day {
		m.CycleTime = time.Duration(ms * float64(time.Millisecond))
	} else {
		p.warn(m.Line, "message %.80s has no cycle time: %.40q is not a number of milliseconds up to a day", m.Name, text)
	}
}

func usesPGNs(protocol string) bool {
	protocol = strings.ToUpper(protocol)
	return strings.Contains(protocol, "J1939") || protocol == "ISO11783" || protocol == "NMEA2000"
}
