# For grafana-dashboard.json. `estafet up` needs only the first job, since its router has its instances' series.
global:
  scrape_interval: 5s
scrape_configs:
  - job_name: router
    static_configs: [{targets: ["127.0.0.1:8000"]}]
  - job_name: prefill
    static_configs: [{targets: ["127.0.0.1:8100"]}]
  - job_name: decode
    static_configs: [{targets: ["127.0.0.1:8200"]}]
