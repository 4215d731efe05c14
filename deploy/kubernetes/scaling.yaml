apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: outlast-worker
spec:
  scaleTargetRef:
    kind: Deployment
    name: outlast-worker
  minReplicaCount: 2 # Never 0: the workers are what reports the queue.
  maxReplicaCount: 10 # Each holds up to 9 database connections.
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: # Slowly, since a call that outlasts the grace period runs again.
          stabilizationWindowSeconds: 600
          policies:
            - {type: Pods, value: 1, periodSeconds: 120}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        # Every worker reports the whole queue, hence `max`. Runs in progress count too, or a
        # busy fleet with an empty queue would shrink.
        query: >-
          (sum(max by (task) (outlast_queue_depth{namespace="outlast"})) or vector(0))
          + sum(outlast_runs_executing{namespace="outlast"})
        threshold: "8" # The workers' --concurrency.
        ignoreNullValues: "false" # No data is an error, not an idle fleet.
