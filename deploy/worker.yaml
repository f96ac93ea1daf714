apiVersion: apps/v1
kind: Deployment
metadata:
  name: stanserve-worker
spec: # No replicas, since applying this again would then undo the scaling.
  selector:
    matchLabels: { app.kubernetes.io/name: stanserve, app.kubernetes.io/component: worker }
  template:
    metadata:
      labels: { app.kubernetes.io/name: stanserve, app.kubernetes.io/component: worker }
    spec:
      terminationGracePeriodSeconds: 90 # STANSERVE_GRACE, and time to store checkpoints.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: { type: RuntimeDefault } # It must allow seccomp and the landlock_* calls.
      containers:
        - name: worker
          image: stanserve
          args: [worker]
          envFrom:
            - configMapRef: { name: stanserve }
            - secretRef: { name: stanserve }
          startupProbe: # Long enough to build the models of a STANSERVE_MODELS_DIR.
            exec: { command: [stanserve, health] }
            periodSeconds: 5
            timeoutSeconds: 15
            failureThreshold: 120
          livenessProbe: # It passes while Redis is down, when a restart would only cost running jobs their work.
            exec: { command: [stanserve, health] }
            periodSeconds: 30
            timeoutSeconds: 15
          resources: # The slots and each chain's memory follow the limits.
            requests: { cpu: "4", memory: 8Gi, ephemeral-storage: 20Gi }
            limits: { cpu: "4", memory: 8Gi }
          securityContext: # Not readOnlyRootFilesystem: programs are built into /cache, beside the image's toolchain.
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
      volumes:
        - { name: data, emptyDir: {} }
