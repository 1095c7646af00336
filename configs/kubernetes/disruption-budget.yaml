# Draining nodes takes away one replica at a time.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sluice
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: sluice}
