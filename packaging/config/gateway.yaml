# `sudo harness-gateway init` replaces this file with one for your vehicle's DBC and devices.
# After a change: sudo harness-gateway check && sudo systemctl restart harness-gateway
vehicle: unnamed
state_dir: /var/lib/harness-gateway
