# Needs KEDA, since Kubernetes's own autoscaler cannot read the queue.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: stanserve-worker
spec:
  scaleTargetRef: { name: stanserve-worker }
  minReplicaCount: 0
  maxReplicaCount: 20
  pollingInterval: 5
  cooldownPeriod: 300
  triggers:
    - type: metrics-api
      metadata:
        url: http://stanserve.stanserve.svc:8000/v1/workers
        valueLocation: unfinished_jobs # Running jobs count too, or the last worker would be stopped under them.
        targetValue: "4" # Jobs for each worker: its slots.
        authMode: bearer
      authenticationRef: { name: stanserve-scaler }
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: stanserve-scaler
spec:
  secretTargetRef:
    - { parameter: token, name: stanserve-scaler, key: key }
