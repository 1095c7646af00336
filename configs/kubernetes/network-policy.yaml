# Content is open to all, and the admin port only to Prometheus's namespace.
# The kubelet's probes and "kubectl port-forward" are not affected.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sluice
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: sluice}
  ingress:
    - ports: [{port: http}]
    - ports: [{port: admin}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
