package nmea_test

import (
	"fmt"
	"strings"

	"harnessgateway/nmea"
)

func ExampleReader() {
	r := nmea.NewReader(strings.NewReader(`
$GNGGA,235959.00,5130.0050,N,00007.5000,W,1,09,0.9,35.5,M,47.0,M,,*51
$GNGSA,A,3,01,02,03,04,05,06,07,08,09,,,,1.5,0.9,1.2,1*3E
$GNRMC,235959.00,A,5130.0050,N,00007.5000,W,18.0,0.0,311226,,,A,V*15
$GNGGA,000000.00,5130.0100,N,00007.5000,W,1,09,0.9,35.5,M,47.0,M,,*54
`))
	for fix, err := r.Read(); err == nil; fix, err = r.Read() {
		fmt.Printf("%v at %.4f, %.4f", fix.Time, fix.Lat, fix.Lon)
		if speed, ok := fix.Speed.Get(); ok {
			fmt.Printf(", %.2f m/s", speed)
		}
		fmt.Println()
	}
	// Output:
	// 2026-12-31 23:59:59 +0000 UTC at 51.5001, -0.1250, 9.26 m/s
	// 2027-01-01 00:00:00 +0000 UTC at 51.5002, -0.1250
}
