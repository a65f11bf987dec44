version: 1
description: A car to poll over OBD-II, with three trouble codes, that is parked and started again
speed_kph: 50
obd: {id_bits: 11, vin: HARNESS0S1M000017}
steps:
  - {faults: [P0301, P0420, U0121], for: 40s}
  - {speed_kph: 0, for: 10s}
  - {ignition: off, for: 30s}
  - {ignition: on, speed_kph: 50, for: 20s}
