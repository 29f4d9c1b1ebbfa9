version: "2"
run:
  timeout: 20m
  allow-serial-runners: true
linters:
  default: standard
  enable:
    - errorlint
    - gochecknoinits
    - misspell
    - nolintlint
    - revive
    - unconvert
  settings:
    misspell:
      ignore-rules: [behaviour, cancelled, licence, honour, colour]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
