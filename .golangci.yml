version: "2"
run:
  build-tags: [system]
  allow-serial-runners: true
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - misspell
    - modernize
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
  settings:
    misspell: {ignore-rules: [mosquitto]}
    nolintlint: {require-explanation: true, require-specific: true}
  exclusions:
    # Close and console writes only; the journal checks the syncs that matter.
    presets: [std-error-handling]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports: {local-prefixes: [harnessgateway]}
