apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: outlast-worker
spec:
  strategy: null
  serviceName: outlast-worker
  podManagementPolicy: Parallel
  persistentVolumeClaimRetentionPolicy: # The store has everything, so a volume is only a cache.
    whenDeleted: Delete
    whenScaled: Delete
  volumeClaimTemplates:
    - metadata:
        name: work
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
  template:
    spec:
      securityContext:
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch # Or each mount would change every file's mode.
      containers:
        - name: worker
          resources:
            requests: {ephemeral-storage: 1Gi}
      volumes:
        - {name: work, $patch: delete}
