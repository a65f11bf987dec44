# With no run, this type is heavy: the vehicle checks its input and sends it to the cloud.
agent_type: incident_analysis_v1
description: Measures deceleration, jerk, stopping distance and wheel slip of a braking event
input_schema:
  type: object
  required: [capture]
  properties:
    capture:
      type: object
      required: [Vehicle.Speed, BRAKE.PRESSURE, WHEELS.FL, WHEELS.FR, WHEELS.RL, WHEELS.RR]
    note: {type: string}
output_schema: {type: object, required: [peak_decel_mps2, peak_jerk_mps3, stopping_distance_m, peak_wheel_slip]}
constraints: {cpu: 1, memory: 512Mi, timeout_sec: 30, max_retries: 2}
