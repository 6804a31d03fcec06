# Replaces a Machine of the set in workers.yaml whose Node has not been Ready for five minutes, or never joins.
apiVersion: machine.openshift.io/v1beta1
kind: MachineHealthCheck
metadata:
  name: workers
spec:
  selector:
    matchLabels:
      machine.openshift.io/cluster-api-machineset: workers
  maxUnhealthy: 40%
  nodeStartupTimeout: 10m
  unhealthyConditions:
    - {type: Ready, status: "False", timeout: 5m}
    - {type: Ready, status: Unknown, timeout: 5m}
