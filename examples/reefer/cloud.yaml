# Passes each report on to the company's own system, and keeps a copy in files.
state_dir: ./state/cloud
api: 127.0.0.1:8090
mqtt: {listen: 127.0.0.1:1883}   # with ca, cert and key in production

# The same manifest as the truck's. It has no run, so a report is validated and goes to the sinks alone.
agents: ./agents

sinks:
  - name: company
    agent_types: [reefer_report_v1]
    include: [input]
    webhook:
      url: http://127.0.0.1:8099/reports   # https:// in production
      secret_file: ./webhook.secret

  - name: archive
    agent_types: [reefer_report_v1]
    include: [input]
    file: {dir: ./state/reports}
