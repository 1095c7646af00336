# Prometheus for Sluice. Keep alerts.yml and prometheus-targets.yml beside this file.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: sluice
    file_sd_configs:
      - files: [prometheus-targets.yml]
