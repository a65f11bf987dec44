# Triage on the board, with or without a link; analysis in the cloud, only if it is severe.
name: incident_v1
version: 1.0.0
state_schema: ./incident-states.json
steps:
  - name: triage
    subagent_name: brake_triage_v1
    input_mapping: {speed_kph: $.input.speed_kph, capture: $.input.capture}
    output_mapping: {severity: $.severity}
  - name: analyse
    subagent_name: incident_analysis_v1
    condition: $.triage.severity > 0.7
    input_mapping: {capture: $.input.capture, note: "severity {{ $.triage.severity }}"}
    next_state: done
