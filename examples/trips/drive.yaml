description: From home, round a corner and through an underpass, to work
route: [{lat: 57.7, lon: 11.95}, {lat: 57.7036, lon: 11.95}, {lat: 57.72, lon: 11.99}]
steps:
  - {for: 4s}
  - {speed_kph: 40, for: 45s}
  - {speed_kph: 70, for: 40s}
  - {gnss: off, for: 8s}
  - {gnss: on, for: 20s}
  - {speed_kph: 0, for: 20s}
  - {ignition: off, for: 10s}
