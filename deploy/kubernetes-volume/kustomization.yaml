# The same workers as a StatefulSet: each has a volume that follows it to a new node.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: outlast

resources:
  - ../kubernetes
  - service.yaml

patches:
  - target: {kind: Deployment}
    options: {allowKindChange: true}
    path: stateful-set.yaml
  - target: {kind: ScaledObject}
    patch: |
      - {op: replace, path: /spec/scaleTargetRef/kind, value: StatefulSet}
