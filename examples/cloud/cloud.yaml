# A cloud on one machine, with its embedded broker and JetStream. Paths are relative to this file.
state_dir: ./state
api: 127.0.0.1:8090
mqtt: {listen: 127.0.0.1:1883}
agents: ./agents
node: {cpu: 8, memory: 16Gi}
