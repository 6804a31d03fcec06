# Replaces a spot Machine as soon as the termination handler marks its Node. For plain Kubernetes: OpenShift has its own.
apiVersion: machine.openshift.io/v1beta1
kind: MachineHealthCheck
metadata:
  name: spot-termination
  namespace: openshift-machine-api
spec:
  selector:
    matchLabels:
      machine.openshift.io/interruptible-instance: ""
  maxUnhealthy: 100%
  # A slow boot is no reason for this check to act.
  nodeStartupTimeout: "0"
  unhealthyConditions:
    - type: Terminating
      status: "True"
      timeout: 0s
