# Helm values that let a Prometheus in the namespace `monitoring` read /hub/metrics with a token.
hub:
  services:
    # The chart makes the token, and keeps it in the Secret `hub` as hub.services.metrics.apiToken.
    metrics:
      display: false
  loadRoles:
    metrics:
      scopes: [read:metrics]
      services: [metrics]
  networkPolicy:
    # This list replaces the one in values/user-namespaces.yaml. If you use both, join them.
    ingress:
      - from:
          - namespaceSelector:
              matchLabels:
                kubernetes.io/metadata.name: monitoring
        ports:
          - port: http
