# With rbac/namespace-scope.yaml or rbac/mixed-scope.yaml, apply this in each user's namespace
# before their first spawn.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: jupyterhub-user-namespace
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: jupyterhub-user-namespace
subjects:
  - kind: ServiceAccount
    name: hub
    namespace: jupyterhub
