# A StatefulSet names a headless Service. Workers never call each other.
apiVersion: v1
kind: Service
metadata:
  name: outlast-worker
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: outlast-worker
