rule_files:
  - laggard.rules.yml

scrape_configs:
  - job_name: laggard
    scrape_interval: 15s
    # Off loopback the server needs a read token, and may serve TLS:
    # scheme: https
    # authorization:
    #   credentials_file: /etc/prometheus/laggard.token
    static_configs:
      # List every server: each reports only its own jobs.
      - targets: ["127.0.0.1:7433"]
