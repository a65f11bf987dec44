agent_type: echo_light_v1
input_schema: {type: object}
constraints: {cpu: 1, timeout_sec: 240}
run: {command: [/bin/cat]}
