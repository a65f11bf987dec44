version: 1
description: An emergency stop from 80 km/h on a dry road, with ABS
speed_kph: 80
gnss_hz: 5
steps:
  - {for: 6s}
  - {brake_pct: 100, for: 4s}
  - {speed_kph: 30, for: 5s}
