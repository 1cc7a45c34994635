# Fails a spawn that is going nowhere, with its cause, instead of waiting for all of start_timeout.
hub:
  config:
    KubeSpawner:
      fail_spawn_after_seconds:
        image_pull: 90 # Long enough for the kubelet to retry a registry that stumbled.
        crash_loop: 60
        missing_config: 60
        # Not `unschedulable`, since an autoscaler needs minutes to add a node, nor `volume`, since
        # a disk can take as long to leave its last one.
