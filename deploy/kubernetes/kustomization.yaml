# Workers with disposable disks. The Secret `outlast` is yours to make: see docs/how-to/deploying.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: outlast

resources:
  - workers.yaml
  - disruption-budget.yaml
  - scaling.yaml # Needs KEDA and Prometheus. Without them, drop it and set `replicas`.

images:
  - name: outlast
    newName: registry.example.com/outlast
    newTag: 0.2.0

# Its name carries a hash, so a change here restarts the workers.
configMapGenerator:
  - name: outlast
    literals:
      - OUTLAST_STORE=postgresql://outlast@postgres.example.com/outlast
      - OUTLAST_BLOBS=s3://your-bucket/outlast
      - AWS_REGION=us-east-1
      - OUTLAST_GRACE=25
      - OUTLAST_MEMORY=2G
      - OUTLAST_SANDBOX=bubblewrap # Or gvisor, for code that you do not trust.
