# After a change: sudo harness-cloud check && sudo systemctl restart harness-cloud
state_dir: /var/lib/harness-cloud

# Until this is set, the broker listens on loopback only. `harness-cloud pki` makes the files.
# mqtt: {listen: "0.0.0.0:8883", ca: ca.pem, cert: cert.pem, key: key.pem, crl: crl.pem}

# For the page and for callers over TCP. The default is a Unix socket in state_dir.
# api: 127.0.0.1:8090

# For workers on this machine.
# nats: {listen: "127.0.0.1:4222"}
