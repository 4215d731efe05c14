apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: outlast-worker
spec:
  maxUnavailable: 1
  # While the database is away, workers are unready and hold results that they could not commit.
  # With this, a node drain waits for them.
  unhealthyPodEvictionPolicy: IfHealthyBudget
  selector:
    matchLabels:
      app.kubernetes.io/name: outlast-worker
