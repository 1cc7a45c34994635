"""What a pod and its events mean for a user's server. Pure: no IO, no clock and no spawner."""
