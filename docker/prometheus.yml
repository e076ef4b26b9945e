scrape_configs:
  - job_name: freshet
    scrape_interval: 5s
    static_configs:
      - targets: ["freshet:9477"]
