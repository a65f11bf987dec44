# With no run, the type goes to the cloud.
agent_type: reefer_report_v1
description: Position and cargo temperature
input_schema: {type: object, required: [lat, lon, cargo_c]}
