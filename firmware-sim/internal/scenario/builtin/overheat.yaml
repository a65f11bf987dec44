version: 1
description: The cooling fails on a long climb, and the engine overheats
speed_kph: 80
coolant_c: 92
ambient_c: 32
steps:
  - {grade_pct: 11, for: 10s}
  - {cooling_pct: 5, for: 50s}
  - {speed_kph: 0, grade_pct: 0, for: 20s}
  - {ignition: off, for: 5s}
