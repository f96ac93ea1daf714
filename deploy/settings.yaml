# For both roles. Any setting of docs/operations.md may go here.
apiVersion: v1
kind: ConfigMap
metadata:
  name: stanserve
data:
  STANSERVE_STORE_URL: s3://your-bucket/stanserve
  AWS_REGION: us-east-1
  STANSERVE_RETENTION: 30d
  STANSERVE_GRACE: 60s # The workers' terminationGracePeriodSeconds must be longer.
