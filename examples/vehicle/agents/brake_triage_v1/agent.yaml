agent_type: brake_triage_v1
description: Sorts braking events by severity
input_schema:
  type: object
  required: [speed_kph, capture]
  properties:
    speed_kph: {type: number, minimum: 0}
    capture: {type: object, required: [Vehicle.Speed, BRAKE.ABS_ACTIVE]}
output_schema:
  type: object
  required: [severity, class, peak_decel_g]
  properties:
    severity: {type: number, minimum: 0, maximum: 1}
    class: {enum: [normal, harsh, emergency]}
constraints: {cpu: 0.5, memory: 64Mi, timeout_sec: 5, max_retries: 2}
run: {command: [./brake_triage_v1], mode: once}
