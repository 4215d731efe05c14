# Any server answers for any sandbox, so a client needs no session affinity.
apiVersion: v1
kind: Service
metadata:
  name: outlast-e2b
spec:
  selector:
    app.kubernetes.io/name: outlast-e2b
  ports:
    - {name: http, port: 7878, targetPort: http}
