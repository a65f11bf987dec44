# Twenty triggers that between them read every message of the drive that the DBC knows.
can: [{interface: vcan0, dbc: [toyota.dbc]}]
signals:
  speed: SPEED.SPEED
  slip: abs(WHEEL_SPEEDS.WHEEL_SPEED_FL - WHEEL_SPEEDS.WHEEL_SPEED_RL)
triggers:
  - {name: speeding, when: speed > 60, for: 500ms, capture: {signals: [speed, ENGINE_RPM.RPM], before: 5s, after: 2s}, spawn: echo_heavy_v1}
  - {name: braking, when: VSC1S07.BRKON == 1 && speed > 30, cooldown: 30s, capture: {signals: [speed, VSC1S07.GVC], before: 5s, after: 2s}, spawn: echo_heavy_v1}
  - {name: hard_brake, when: KINEMATICS.ACCEL_X < -3, cooldown: 30s, capture: {signals: [speed, KINEMATICS.ACCEL_X], before: 5s, after: 2s}, spawn: echo_light_v1}
  - {name: launch, when: KINEMATICS.ACCEL_X > 2, cooldown: 30s, capture: {signals: [speed, KINEMATICS.ACCEL_X], before: 5s, after: 2s}, spawn: echo_heavy_v1}
  - {name: revving, when: ENGINE_RPM.RPM > 2400, cooldown: 30s, capture: {signals: [ENGINE_RPM.RPM, speed], before: 5s, after: 2s}, spawn: echo_heavy_v1}
  - {name: cornering, when: abs(KINEMATICS.ACCEL_Y) > 4, for: 200ms, capture: {signals: [KINEMATICS.ACCEL_Y, KINEMATICS.YAW_RATE], before: 5s, after: 2s}, spawn: echo_light_v1}
  - {name: spin, when: abs(KINEMATICS.YAW_RATE) > 30 && speed > 20, capture: {signals: [KINEMATICS.YAW_RATE, STEER_ANGLE_SENSOR.STEER_ANGLE], before: 5s, after: 2s}, spawn: echo_heavy_v1}
  - {name: swerve, when: abs(STEER_ANGLE_SENSOR.STEER_RATE) > 200 && speed > 50, capture: {signals: [STEER_ANGLE_SENSOR.STEER_ANGLE, speed], before: 5s, after: 2s}, spawn: echo_heavy_v1}
  - {name: weaving, when: "max(STEER_ANGLE_SENSOR.STEER_ANGLE, 5s) - min(STEER_ANGLE_SENSOR.STEER_ANGLE, 5s) > 40 && speed > 60", capture: {signals: [STEER_ANGLE_SENSOR.STEER_ANGLE], before: 10s, after: 2s}, spawn: echo_light_v1}
  - {name: fighting, when: abs(STEER_TORQUE_SENSOR.STEER_TORQUE_DRIVER) > 250, for: 300ms, capture: {signals: [STEER_TORQUE_SENSOR.STEER_TORQUE_DRIVER, STEER_TORQUE_SENSOR.STEER_TORQUE_EPS], before: 5s, after: 2s}, spawn: echo_heavy_v1}
  - {name: slipping, when: slip > 5, for: 100ms, capture: {signals: [WHEEL_SPEEDS.WHEEL_SPEED_FL, WHEEL_SPEEDS.WHEEL_SPEED_FR, WHEEL_SPEEDS.WHEEL_SPEED_RL, WHEEL_SPEEDS.WHEEL_SPEED_RR], before: 5s, after: 2s}, spawn: echo_heavy_v1}
  - {name: soft_tyre, when: "avg(slip, 10s) > 2", capture: {signals: [slip], before: 10s, after: 1s, interval: 100ms}, spawn: echo_light_v1}
  - {name: wheel_sensor, when: VSC1F02.VXFRF == 1 || VSC1F02.VXFLF == 1, capture: {signals: [WHEEL_SPEEDS.WHEEL_SPEED_FL, WHEEL_SPEEDS.WHEEL_SPEED_FR], before: 5s, after: 2s}, spawn: echo_heavy_v1}
  - {name: stopping, when: VSC1S29.DVS0PCS < -5, capture: {signals: [VSC1S29.DVS0PCS, speed], before: 5s, after: 2s}, spawn: echo_heavy_v1}
  - {name: cruise_fault, when: PCM_CRUISE_2.ACC_FAULTED == 1, capture: {signals: [PCM_CRUISE_2.SET_SPEED, speed], before: 5s, after: 2s, on_change: true}, spawn: echo_heavy_v1}
  - {name: stability_off, when: ESP_CONTROL.VSC_DISABLED != 0 && speed > 10, capture: {signals: [speed], before: 5s, after: 2s}, spawn: echo_light_v1}
  - {name: speedometer, when: abs(BODY_CONTROL_STATE_2.UI_SPEED - speed) > 15, for: 3s, capture: {signals: [BODY_CONTROL_STATE_2.UI_SPEED, speed], before: 5s, after: 2s}, spawn: echo_heavy_v1}
  - {name: yaw_sensor, when: VSC1S08.YRZF == 1, capture: {signals: [KINEMATICS.YAW_RATE], before: 5s, after: 2s}, spawn: echo_heavy_v1}
  - {name: hazards, when: BLINKERS_STATE.HAZARD_LIGHT == 1, capture: {signals: [speed], before: 10s, after: 2s}, spawn: echo_heavy_v1}
  # The drive has no such frame. The benchmark sends some, to time the way from frame to trigger.
  - {name: door, when: BODY_CONTROL_STATE.DOOR_OPEN_FL == 1, capture: {signals: [BODY_CONTROL_STATE.DOOR_OPEN_FL], before: 100ms, after: 50ms}, spawn: echo_heavy_v1}
