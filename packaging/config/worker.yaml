# After a change: sudo harness-worker check && sudo systemctl restart harness-worker
# The cloud's NATS servers, or its nats.listen.
nats: {url: "nats://127.0.0.1:4222"}
