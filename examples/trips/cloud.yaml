# Keeps the summaries, for tasks and tasks export.
state_dir: ./state/cloud
api: 127.0.0.1:8090
mqtt: {listen: 127.0.0.1:1883}
agents: ./cloud-agents
