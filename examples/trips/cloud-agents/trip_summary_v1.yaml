agent_type: trip_summary_v1
description: One trip
input_schema: {type: object, required: [distance_m, duration_s]}
run: {command: [echo, "{}"]}   # the task itself is what is wanted; a score would go here
