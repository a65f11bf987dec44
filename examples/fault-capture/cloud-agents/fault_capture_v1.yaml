agent_type: fault_capture_v1
description: The bus around a fault
input_schema: {type: object, required: [faults, raw_capture]}
run: {command: [echo, "{}"]}   # the task itself is what is wanted; an analysis would go here
