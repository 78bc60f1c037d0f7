# Programs that watch a server. otel-tui is a trace viewer on the OpenTelemetry Collector's receiver.
# tests/harness/observing.py installs them.
channels: [conda-forge, nodefaults]
dependencies:
  - prometheus=2.34.0
  - otel-tui=0.7.1
