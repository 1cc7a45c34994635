# After user-namespaces.yaml: one watch for all pods, but events only in the namespaces in use.
# No label narrows events to one Hub's, so a cluster-wide watch gets those of every pod.
# Use it with rbac/mixed-scope.yaml.
hub:
  config:
    ResumingPodReflector:
      watch_scope: cluster
    ResumingEventReflector:
      watch_scope: namespace
