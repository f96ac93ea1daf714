# kubectl apply --kustomize deploy. It needs the Secrets of docs/deployment.md, and KEDA for scaling.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: stanserve # scaling.yaml names it too.
resources:
  - settings.yaml
  - api.yaml
  - worker.yaml
  - scaling.yaml
images:
  - name: stanserve
    newName: registry.example.org/stanserve
    newTag: latest
