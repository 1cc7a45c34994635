# A namespace for each user, with one watch of pods and one of events for them all. Use it with
# rbac/cluster-scope.yaml. The chart's NetworkPolicy for user pods does not reach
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
  extraConfig:
    # A namespace's name has at most 63 characters, and KubeSpawner lets {username} alone have 48.
    # This shortens only the names that are too long, also in saved state, so no user's volume is
    # left behind. If you set spawner_class in hub.extraConfig, its key must sort before this one.
    zz-user-namespaces: |
      def with_short_namespaces(named):
          from hashlib import sha256
          from jupyterhub.app import JupyterHub
          from traitlets import validate

          class UserNamespaceSpawner(JupyterHub.spawner_class.validate(None, named)):
              @validate("namespace")
              def _shorten_namespace(self, proposal):
                  name = proposal.value
                  if len(name) <= 63:
                      return name
                  return f"{name[:52].rstrip('-')}---{sha256(name.encode()).hexdigest()[:8]}"

          return UserNamespaceSpawner

      c.JupyterHub.spawner_class = with_short_namespaces(c.JupyterHub.spawner_class)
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
