# For OpenShift, whether machinist observes or manages.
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
      # Monitoring for user-defined projects overrides this, and renames the label to exported_namespace.
      honorLabels: true
      # The Machine API operator goes on serving these after a takeover, and a dashboard would count them twice.
      metricRelabelings:
        - action: drop
          sourceLabels: [__name__]
          regex: mapi_(machine(set)?_(items|created_timestamp_seconds)|machine_set_status_replicas.*|mao_collector_up)
