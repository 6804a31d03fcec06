# For plain Kubernetes: alerts with the names and waits of OpenShift's own. OpenShift has them already.
# docs/runbook.md has an entry for each.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: machinist-machines
  namespace: machinist
  labels:
    app.kubernetes.io/name: machinist
spec:
  groups:
    - name: machinist-machines
      rules:
        # kube_node_info comes from kube-state-metrics. Without it, this alert stays silent.
        - alert: MachineWithoutValidNode
          expr: |
            count by (namespace, name) (mapi_machine_created_timestamp_seconds unless on (node) kube_node_info)
              and on () count(kube_node_info)
          for: 1h
          labels:
            severity: warning
          annotations:
            summary: A Machine has had no Node for an hour.
            description: Run `machinist why {{ $labels.name }}`.
        - alert: MachineWithNoRunningPhase
          expr: count by (namespace, name) (mapi_machine_created_timestamp_seconds{phase!~"Running|Deleting"})
          for: 1h
          labels:
            severity: warning
          annotations:
            summary: A Machine has not been Running for an hour.
            description: Run `machinist why {{ $labels.name }}`.
        - alert: MachineNotYetDeleted
          expr: count by (namespace, name) (last_over_time(mapi_machine_created_timestamp_seconds{phase="Deleting"}[3m]))
          for: 6h
          labels:
            severity: warning
          annotations:
            summary: A Machine has been deleting for six hours.
            description: Run `machinist why {{ $labels.name }}`.
        - alert: MachineAPIOperatorMetricsCollectionFailing
          expr: min(mapi_mao_collector_up) == 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: The metrics about Machines are out of date.
            description: machinist cannot watch the cluster, or its journal has stalled.
        - alert: MachineHealthCheckUnterminatedShortCircuit
          expr: max by (namespace, name) (mapi_machinehealthcheck_short_circuit) == 1
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: A health check has stopped repairing.
            description: More Machines are unhealthy than the maxUnhealthy of check {{ $labels.name }}.
