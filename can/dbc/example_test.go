package dbc_test

import (
	"fmt"
	"log"
	"strings"

	"harnessgateway/can/dbc"
)

func Example() {
	file, err := dbc.Parse("van.dbc", strings.NewReader(`
BO_ 180 Motion: 3 Drive
 SG_ Speed : 7|16@0+ (0.1,0) [0|250] "km/h" Body
 SG_ Coolant : 16|8@1+ (1,-40) [-40|215] "°C" Body
`))
	if err != nil {
		log.Fatal(err)
	}
	var index dbc.Index
	for _, m := range file.Messages {
		index.Add(m, m.J1939)
	}
	for _, v := range index.Lookup(180, false).Decode(nil, []byte{0x01, 0x26, 0x82}) {
		fmt.Println(v.Signal.Name, v.Physical, v.Signal.Unit)
	}
	// Output:
	// Speed 29.4 km/h
	// Coolant 90 °C
}
