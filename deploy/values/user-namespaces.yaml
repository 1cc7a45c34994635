# A namespace for each user, with one watch of pods and one of events for them all. Use it with a
# route and with rbac/cluster-scope.yaml. The chart's NetworkPolicy for user pods does not reach
# these namespaces: see user-namespace/network-policy.yaml.
hub:
  config:
    JupyterHub:
      # SERVICE.NAMESPACE.svc. The chart's own http://hub:8081 resolves only in the Hub's namespace.
      hub_connect_url: http://hub.jupyterhub.svc:8081
    KubeSpawner:
      enable_user_namespaces: true
      # With "user-", no user's name can spell one of your other namespaces.
      user_namespace_template: jupyterhub-user-{username}
      user_namespace_labels: &user-namespace
        hub.jupyter.org/users-of: jupyterhub
  # The chart's policies select user pods only in the Hub's namespace. These lists replace any
  # that an earlier values file sets.
  networkPolicy:
    ingress:
      - from: &user-pods
          - namespaceSelector:
              matchLabels: *user-namespace
            podSelector:
              matchLabels:
                component: singleuser-server
        ports:
          - port: http
    egress: &to-user-pods
      - to: *user-pods
        ports:
          - port: 8888
proxy:
  chp:
    networkPolicy:
      egress: *to-user-pods
