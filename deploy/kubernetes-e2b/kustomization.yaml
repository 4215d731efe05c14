# The sandbox service, for E2B's SDKs. Its pods are the workers' pods with another command, so they
# have the same image, store and security settings. Apply it with or without the workers.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: outlast

resources:
  - ../kubernetes
  - service.yaml

labels:
  - pairs: {app.kubernetes.io/name: outlast-e2b}
    includeSelectors: true

configMapGenerator:
  - name: outlast
    behavior: merge
    literals:
      - OUTLAST_SANDBOX=gvisor

patches:
  - path: servers.yaml
  # The scaler counts the workers' queue, which says nothing about sandboxes.
  - target: {kind: ScaledObject}
    patch: |
      {$patch: delete, apiVersion: keda.sh/v1alpha1, kind: ScaledObject, metadata: {name: any}}
  # New names, so that applying or deleting these objects leaves the workers' alone.
  - target: {name: outlast-worker}
    patch: |
      - {op: replace, path: /metadata/name, value: outlast-e2b}
  - target: {kind: ConfigMap}
    patch: |
      - {op: replace, path: /metadata/name, value: outlast-e2b}
