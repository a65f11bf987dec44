# With no run, the type goes to the cloud.
agent_type: trip_summary_v1
description: One trip
input_schema: {type: object, required: [distance_m, duration_s]}
