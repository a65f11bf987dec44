agent_type: echo_heavy_v1
input_schema: {type: object}
constraints: {cpu: 1, timeout_sec: 240}
