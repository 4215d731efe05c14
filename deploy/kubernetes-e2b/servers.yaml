apiVersion: apps/v1
kind: Deployment
metadata:
  name: outlast-worker
spec:
  replicas: 2
  template:
    metadata:
      annotations: null # Prometheus cannot scrape a server without its token.
    spec:
      containers:
        - name: worker
          args:
            - outlast
            - serve
            - --e2b
            - --no-worker
            - --host
            - 0.0.0.0
            - --port
            - "7878"
            - --template
            - base=python:3.12
          env:
            # Servers forward requests to each other, and a pod's host name does not resolve.
            - name: OUTLAST_OWN_HOST
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          ports:
            - {$patch: replace}
            - {name: http, containerPort: 7878}
