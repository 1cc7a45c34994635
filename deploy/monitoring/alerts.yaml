# Prometheus alert rules. Counts are divided by the reflectors running, so that one incident in a
# thousand namespaces weighs the same as in one. docs/alerts.md says how to make each runbook_url
# lead to your copy of the manual.
groups:
  - name: kubespawner-reflector
    rules:
      - alert: ReflectorPodsStale
        expr: jupyterhub_reflector_stale_seconds{kind="pods"} > 60
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The Hub's pod cache has been stale for {{ $value | humanizeDuration }}
          description: Running servers are kept, but spawns may fail. The Hub's log gives the cause.
          runbook_url: docs/alerts.md#reflectorpodsstale

      - alert: ReflectorEventsStale
        expr: jupyterhub_reflector_stale_seconds{kind="events"} > 60
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The Hub's event cache has been stale for {{ $value | humanizeDuration }}
          description: Spawn progress pages lack events. The Hub's log gives the cause.
          runbook_url: docs/alerts.md#reflectoreventsstale

      # `for` outlasts the window, so the 403s of one fall back to namespace scope do not fire it.
      - alert: ReflectorDenied
        expr: sum without (status) (increase(jupyterhub_reflector_errors_total{status=~"401|403"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The API server keeps refusing the Hub's requests for {{ $labels.kind }}
          description: Run `kubespawner-reflector doctor` in the Hub's pod to see what is missing.
          runbook_url: docs/alerts.md#reflectordenied

      - alert: ReflectorCannotConfirm
        expr: increase(jupyterhub_reflector_confirmations_total{outcome="unknown"}[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Direct reads of {{ $labels.kind }} keep failing
          description: Until they work, the Hub takes a server that may have stopped to be running.
          runbook_url: docs/alerts.md#reflectorcannotconfirm

      # The version of events often expires during an outage, so those lists are left out.
      - alert: ReflectorRelisting
        expr: |
          sum without (reason) (
            increase(jupyterhub_reflector_lists_total{reason=~"version_too_large|cursor_failing|behind"}[30m])
            or increase(jupyterhub_reflector_lists_total{kind="pods", reason="expired"}[30m])
          ) / clamp_min(jupyterhub_reflector_running, 1) > 5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The Hub keeps listing {{ $labels.kind }} instead of resuming
          description: Look for a restarting API server, or a gateway that breaks watches.
          runbook_url: docs/alerts.md#reflectorrelisting

      - alert: ReflectorDeadWatches
        expr: |
          sum without (reason) (
            increase(jupyterhub_reflector_watch_restarts_total{reason=~"silent|behind"}[30m])
          ) / clamp_min(jupyterhub_reflector_running, 1) > 5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Watches of {{ $labels.kind }} keep going silent
          description: Set timeout_seconds below the idle timeout of whatever is on the way.
          runbook_url: docs/alerts.md#reflectordeadwatches

      # A new Hub's first list may end before the first scrape, where increase() cannot see it.
      - alert: ReflectorSlowLists
        expr: |
          sum without (reason) (increase(jupyterhub_reflector_list_duration_seconds_sum[3h]))
          / sum without (reason) (increase(jupyterhub_reflector_list_duration_seconds_count[3h])) > 10
          or (
            sum without (reason) (jupyterhub_reflector_list_duration_seconds_sum)
            / sum without (reason) (jupyterhub_reflector_list_duration_seconds_count) > 10
            and ignoring (kind) time() - process_start_time_seconds < 3 * 3600
          )
        labels:
          severity: warning
        annotations:
          summary: A list of {{ $labels.kind }} takes {{ $value | humanizeDuration }} on average
          description: Narrow watch_scope or labels, or try another list_strategy.
          runbook_url: docs/alerts.md#reflectorslowlists

      - alert: ReflectorThrottled
        expr: rate(jupyterhub_reflector_throttled_seconds_total{by="server"}[5m]) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The API server keeps telling the Hub to wait before it reads {{ $labels.kind }}
          description: Lower qps, or give the Hub's service account a FlowSchema with more room.
          runbook_url: docs/alerts.md#reflectorthrottled

      - alert: ReflectorDrift
        expr: increase(jupyterhub_reflector_audit_drift_total[1h]) > 0
        labels:
          severity: warning
        annotations:
          summary: An audit found {{ $labels.kind }} that the watch had missed
          description: The cache is correct again, and the Hub's log names some of the objects.
          runbook_url: docs/alerts.md#reflectordrift

      # The gauge leaves out pods while the cache is stale, which must not restart the wait.
      - alert: ReflectorOrphanedPods
        expr: max_over_time(jupyterhub_reflector_orphaned_pods[5m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} user pods have no server in the Hub"
          description: They use resources, and may hold unsaved work. The Hub's log names each one.
          runbook_url: docs/alerts.md#reflectororphanedpods

      # A stop during a spawn was asked for.
      - alert: SpawnsFailing
        expr: sum without (reason) (increase(jupyterhub_reflector_spawn_failures_total{reason!="stopped"}[15m])) >= 5
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanize }} spawns have failed in 15 minutes"
          description: The Hub's admin page groups them by reason, node and image.
          runbook_url: docs/alerts.md#spawnsfailing

      # A server that exits by itself has most often been shut down by its user.
      - alert: ServersDyingTogether
        expr: sum without (reason) (increase(jupyterhub_reflector_server_deaths_total{reason!="exited"}[10m])) >= 10
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanize }} running servers have died in 10 minutes"
          description: Look for a lost or drained node. The Hub's admin page groups them by node.
          runbook_url: docs/alerts.md#serversdyingtogether

      - alert: ServersOutOfMemory
        expr: >-
          increase(jupyterhub_reflector_container_restarts_total{reason="out_of_memory"}[1h])
          + increase(jupyterhub_reflector_server_deaths_total{reason="out_of_memory"}[1h]) >= 5
        labels:
          severity: warning
        annotations:
          summary: Servers were killed for memory {{ $value | humanize }} times in an hour
          description: Each time a user loses their kernels. The Hub's log names them. Raise mem_limit.
          runbook_url: docs/alerts.md#serversoutofmemory

      - alert: NodeInTrouble
        expr: jupyterhub_reflector_node_troubled_servers >= 5
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} servers are in trouble on the node {{ $labels.node }}"
          description: The Hub's admin page says who, and why.
          runbook_url: docs/alerts.md#nodeintrouble
