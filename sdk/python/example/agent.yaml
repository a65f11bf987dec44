agent_type: stopping_distance_v1
description: Estimates how far a vehicle needs to stop
input_schema:
  type: object
  required: [speed_kph]
  properties: {speed_kph: {type: number, minimum: 0}}
output_schema: {type: object, required: [metres]}
config: {deceleration_mps2: 6.25}
health_check: {interval: 30s}
run: {command: [python3, stopping.py], mode: resident}
