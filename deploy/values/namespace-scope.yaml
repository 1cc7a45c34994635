# After user-namespaces.yaml: watch pods and events only in the namespaces in use.
# Use it with rbac/namespace-scope.yaml.
hub:
  config:
    ResumingReflector:
      watch_scope: namespace
