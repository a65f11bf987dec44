# The drive of make demo, for firmware-sim.
version: 1
description: Firm braking three times, then an emergency stop
speed_kph: 80
gnss_hz: 5
steps:
  - {for: 3s}
  - {brake_pct: 38, for: 1200ms}
  - {speed_kph: 80, for: 5s}
  - {brake_pct: 42, for: 1200ms}
  - {speed_kph: 80, for: 4s}
  - {brake_pct: 36, for: 1200ms}
  - {speed_kph: 80, for: 6s}
  - {brake_pct: 100, for: 4s}
  - {speed_kph: 50, for: 30s}
