# A refrigerated truck reports its position and temperature every 30 s, on little data.
vehicle: reefer-17
state_dir: ./state/gateway
api: 127.0.0.1:8080

gnss: {device: /dev/ttyUSB0, baud: 9600}

# The program that reads the probe posts {"cargo_c": -18.5} to /v1/signals.
external_signals:
  cargo_c: {min: -60, max: 60, stale_after: 2m}

vars:
  set_point_c: -18

triggers:
  - name: report
    every: 30s
    input: {lat: gnss.lat, lon: gnss.lon, cargo_c: cargo_c}
    spawn: reefer_report_v1
    constraints: {reply: none}

  # Leaves at once, and takes the waiting reports with it.
  - name: too_warm
    when: cargo_c > vars.set_point_c + 3
    for: 2m
    cooldown: 30m
    capture: {signals: [cargo_c], before: 1h, interval: 1m, deadband: 0.2}
    input: {lat: gnss.lat, lon: gnss.lon, cargo_c: cargo_c, set_point_c: vars.set_point_c}
    spawn: reefer_report_v1
    constraints: {reply: none, priority: 9, max_delay_sec: 0}

agents: ./agents
cloud:
  broker: mqtt://127.0.0.1:1883   # mqtts:// with ca, cert and key in production
  max_delay: 5m
