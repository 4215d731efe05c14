apiVersion: v1
kind: ServiceAccount
metadata:
  name: outlast-worker # Bind the bucket's role to this, and the Secret needs no AWS keys.
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: outlast-worker
spec:
  # No `replicas`: each apply would undo the autoscaler's work.
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: outlast-worker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: outlast-worker
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
        prometheus.io/path: /metrics
    spec:
      serviceAccountName: outlast-worker
      terminationGracePeriodSeconds: 40 # OUTLAST_GRACE, and time to release the runs.
      enableServiceLinks: false # A Service named outlast would set OUTLAST_ variables.
      hostUsers: false # For the sandbox: `procMount` requires it.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: outlast-worker
      containers:
        - name: worker
          image: outlast
          # `args`, since `command` would replace the image's init.
          args: [outlast, worker, app.py, --concurrency, "8", --host, 0.0.0.0, --port, "9464"]
          envFrom:
            - configMapRef:
                name: outlast
            - secretRef:
                name: outlast
          ports:
            - name: http
              containerPort: 9464
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 8Gi, ephemeral-storage: 20Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            # For the sandbox.
            procMount: Unmasked
            seccompProfile: {type: Unconfined}
            appArmorProfile: {type: Unconfined}
          volumeMounts:
            - {name: work, mountPath: /var/lib/outlast}
            - {name: tmp, mountPath: /tmp}
            - {name: var-tmp, mountPath: /var/tmp} # skopeo unpacks archives here.
      volumes:
        - {name: work, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: var-tmp, emptyDir: {}}
