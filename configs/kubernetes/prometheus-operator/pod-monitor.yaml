apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: sluice
spec:
  jobLabel: app.kubernetes.io/name # the alerts look for job="sluice"
  selector:
    matchLabels: {app.kubernetes.io/name: sluice}
  podMetricsEndpoints:
    - {port: admin, interval: 15s}
