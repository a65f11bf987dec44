version: 1
description: Town driving from a cool engine to ignition-off, with an underpass
coolant_c: 55
steps:
  - {for: 4s}
  - {speed_kph: 30, for: 20s}
  - {speed_kph: 50, for: 30s}
  - {speed_kph: 0, for: 20s}      # a red light
  - {speed_kph: 50, for: 25s}
  - {gnss: off, for: 8s}          # an underpass
  - {gnss: on, speed_kph: 70, for: 35s}
  - {speed_kph: 30, for: 20s}
  - {speed_kph: 0, for: 10s}
  - {ignition: off, for: 8s}
