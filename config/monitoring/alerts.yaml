# docs/runbook.md has an entry for each alert.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: machinist
  namespace: machinist
  labels:
    app.kubernetes.io/name: machinist
spec:
  groups:
    - name: machinist
      rules:
        # In the other standings named here, the stock controllers have the fleet.
        - alert: MachinistNoLeader
          expr: absent(machinist_standing{standing=~"leading|observing|stock_controllers_active|handed_back|lapsed"} == 1)
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: No machinist daemon is acting.
            description: Machines are not launched, repaired or deleted, or else Prometheus cannot reach machinist.
        - alert: MachinistTakeoverLapsed
          expr: max(machinist_standing{standing="lapsed"}) == 1
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: The stock controllers have taken the fleet back.
            description: machinist's brake and pauses do not apply until `machinist takeover` is run again.
        - alert: MachinistJournalStalled
          expr: machinist_journal_stalled_seconds > 30
          for: 1m
          labels:
            severity: critical
          annotations:
            summary: machinist cannot finish a turn.
            description: One turn of {{ $labels.pod }} has taken {{ $value | humanizeDuration }}. Look at its disk.
        - alert: MachinistSlowCommits
          expr: histogram_quantile(0.9, rate(machinist_commit_seconds_bucket[10m])) > 0.5
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: machinist's disk is slow.
            description: A tenth of the commits of {{ $labels.pod }} take over {{ $value | humanizeDuration }}.
        - alert: MachinistArchiveLagging
          expr: machinist_archive_lag_seconds > 600
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: machinist's history is not reaching the archive.
            description: The last {{ $value | humanizeDuration }} of history may exist only on the disk of {{ $labels.pod }}.
        - alert: MachinistCannotReadCluster
          expr: machinist_synced == 0
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: machinist cannot watch the cluster.
            description: Pod {{ $labels.pod }} decides nothing until all its watches work.
        # An observer may have no AWS credentials on purpose.
        - alert: MachinistCannotReadEC2
          expr: machinist_ec2_readable == 0 and on (job, instance) machinist_leader == 1
          for: 10m
          labels:
            severity: critical
          annotations:
            summary: machinist cannot read EC2.
            description: Launches and terminations in {{ $labels.region }} wait. `machinist status` gives the error.
        - alert: MachinistEC2Throttled
          expr: |
            sum by (call) (rate(machinist_ec2_calls_total{result="throttled"}[5m]))
              / sum by (call) (rate(machinist_ec2_calls_total[5m])) > 0.1
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: AWS is throttling machinist.
            description: AWS refuses {{ $value | humanizePercentage }} of {{ $labels.call }} calls.
        # The window carries the timer across a change of leader. An observer holds nothing back.
        - alert: MachinistLongHold
          expr: |
            max by (hold) (
              max_over_time(machinist_holds[3m]) and on (job, instance) max_over_time(machinist_leader[3m]) == 1
            ) > 0
          for: 1h
          labels:
            severity: warning
          annotations:
            summary: machinist has been holding removals back for an hour.
            description: Hold {{ $labels.hold }} applies to {{ $value }} Machines or sets. `machinist status` names them.
