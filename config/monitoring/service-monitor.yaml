# For plain Kubernetes. On OpenShift, apply service-monitor-openshift.yaml instead.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: machinist
  namespace: machinist
  labels:
    app.kubernetes.io/name: machinist
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: machinist
  endpoints:
    - port: metrics
      interval: 30s
      # The mapi_ series name the Machines' namespace, which is not machinist's own.
      honorLabels: true
