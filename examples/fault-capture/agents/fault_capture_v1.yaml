# With no run, the type goes to the cloud.
agent_type: fault_capture_v1
description: The bus around a fault
input_schema: {type: object, required: [faults, raw_capture]}
