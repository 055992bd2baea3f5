global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: olstream
    # Compose answers this name with the address of every replica.
    dns_sd_configs:
      - { names: [worker], type: A, port: 9464, refresh_interval: 5s }
