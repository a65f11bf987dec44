agent_type: echo_v1
input_schema: {type: object, required: [speed_kph]}
run: {command: [cat]}
