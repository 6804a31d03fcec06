# For `promtool test rules`. Each check lists every alert that is firing at that time.
rule_files: [alerts.yaml, machine-alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a failover is quiet, and a standby alone is not enough
    interval: 1m
    input_series:
      - {series: 'machinist_standing{instance="a",standing="leading"}', values: 1x9 stale}
      - {series: 'machinist_standing{instance="b",standing="standby"}', values: 1x10 0x9 1x20}
      - {series: 'machinist_standing{instance="b",standing="leading"}', values: 0x10 1x9 0x20}
    promql_expr_test:
      - expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 16m
      - expr: *firing
        eval_time: 28m
        exp_samples:
          - {labels: '{alertname="MachinistNoLeader"}', value: 1}

  - name: before a takeover, after it lapses, and with no daemon
    interval: 1m
    input_series:
      - {series: 'machinist_standing{instance="a",standing="stock_controllers_active"}', values: 1x9 stale}
      - {series: 'machinist_standing{instance="a",standing="lapsed"}', values: 0x9 1x9 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
      - expr: *firing
        eval_time: 18m
        exp_samples:
          - {labels: '{alertname="MachinistTakeoverLapsed"}', value: 1}
      - expr: *firing
        eval_time: 28m
        exp_samples:
          - {labels: '{alertname="MachinistNoLeader"}', value: 1}

  - name: an observer with no EC2 and imagined holds
    interval: 1m
    input_series:
      - {series: 'machinist_standing{instance="a",standing="observing"}', values: 1x90}
      - {series: 'machinist_leader{instance="a"}', values: 0x90}
      - {series: 'machinist_ec2_readable{instance="a",region="r"}', values: 0x90}
      - {series: 'machinist_holds{instance="a",hold="NoSlot"}', values: 3x90}
    promql_expr_test:
      - expr: *firing
        eval_time: 80m

  - name: the disk hangs
    interval: 1m
    input_series:
      - {series: 'machinist_standing{instance="a",standing="leading"}', values: 1x400}
      - {series: 'machinist_journal_stalled_seconds', values: 0 40 0 0 20+60x9}
      - {series: 'mapi_mao_collector_up{kind="mapi_machine_items"}', values: 1 0 1 1 0x9}
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="MachinistJournalStalled"}', value: 1}
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="MachinistJournalStalled"}', value: 1}
          - {labels: '{alertname="MachineAPIOperatorMetricsCollectionFailing"}', value: 1}

  - name: the disk slows down
    interval: 1m
    input_series:
      - {series: 'machinist_standing{instance="a",standing="leading"}', values: 1x400}
      - {series: 'machinist_commit_seconds_bucket{le="0.5"}', values: 0+10x29 300+5x40}
      - {series: 'machinist_commit_seconds_bucket{le="1"}', values: 0+10x70}
      - {series: 'machinist_commit_seconds_bucket{le="+Inf"}', values: 0+10x70}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="MachinistSlowCommits"}', value: 1}

  - name: the archive fails
    interval: 1m
    input_series:
      - {series: 'machinist_standing{instance="a",standing="leading"}', values: 1x400}
      - {series: 'machinist_archive_lag_seconds', values: 20x19 20+60x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
      - expr: *firing
        eval_time: 36m
        exp_samples:
          - {labels: '{alertname="MachinistArchiveLagging"}', value: 1}

  - name: the cluster and then EC2 cannot be read
    interval: 1m
    input_series:
      - {series: 'machinist_standing{instance="a",standing="leading"}', values: 1x400}
      - {series: 'machinist_leader{instance="a"}', values: 1x40}
      - {series: 'machinist_synced', values: 0x9 1x30}
      - {series: 'machinist_ec2_readable{instance="a",region="r"}', values: 1x9 0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="MachinistCannotReadCluster"}', value: 1}
      - expr: *firing
        eval_time: 21m
        exp_samples:
          - {labels: '{alertname="MachinistCannotReadEC2"}', value: 1}

  - name: throttling grows
    interval: 1m
    input_series:
      - {series: 'machinist_standing{instance="a",standing="leading"}', values: 1x400}
      - {series: 'machinist_ec2_calls_total{call="RunInstances",result="ok"}', values: 0+100x70}
      - {series: 'machinist_ec2_calls_total{call="RunInstances",result="throttled"}', values: 0+1x29 30+50x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="MachinistEC2Throttled"}', value: 1}

  - name: a hold outlasts a change of leader
    interval: 1m
    input_series:
      - {series: 'machinist_standing{instance="a",standing="leading"}', values: 1x400}
      - {series: 'machinist_leader{instance="a"}', values: 1x29 stale}
      - {series: 'machinist_holds{instance="a",hold="NoSlot"}', values: 2x29 stale}
      - {series: 'machinist_leader{instance="b"}', values: 0x30 1x60}
      - {series: 'machinist_holds{instance="b",hold="NoSlot"}', values: _x31 2x39 0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 59m
      - expr: *firing
        eval_time: 61m
        exp_samples:
          - {labels: '{alertname="MachinistLongHold"}', value: 1}
      - expr: *firing
        eval_time: 80m

  - name: machines are stuck
    interval: 1m
    input_series:
      - {series: 'machinist_standing{instance="a",standing="leading"}', values: 1x400}
      - {series: 'kube_node_info{node="n1"}', values: 1x400}
      - {series: 'kube_node_info{node="n2"}', values: 1x400}
      - {series: 'mapi_machine_created_timestamp_seconds{name="well",node="n1",phase="Running"}', values: 9x400}
      - {series: 'mapi_machine_created_timestamp_seconds{name="draining",node="n2",phase="Deleting"}', values: 9x400}
      - {series: 'mapi_machine_created_timestamp_seconds{name="lost",node="",phase="Provisioned"}', values: 9x70}
      - {series: 'mapi_machinehealthcheck_short_circuit{name="workers"}', values: 1x40 0x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 29m
      - expr: *firing
        eval_time: 31m
        exp_samples:
          - {labels: '{alertname="MachineHealthCheckUnterminatedShortCircuit"}', value: 1}
      - expr: *firing
        eval_time: 61m
        exp_samples:
          - {labels: '{alertname="MachineWithoutValidNode"}', value: 1}
          - {labels: '{alertname="MachineWithNoRunningPhase"}', value: 1}
      - expr: *firing
        eval_time: 361m
        exp_samples:
          - {labels: '{alertname="MachineNotYetDeleted"}', value: 1}

  - name: without kube-state-metrics
    interval: 1m
    input_series:
      - {series: 'machinist_standing{instance="a",standing="leading"}', values: 1x400}
      - {series: 'mapi_machine_created_timestamp_seconds{name="well",node="n1",phase="Running"}', values: 9x90}
    promql_expr_test:
      - expr: *firing
        eval_time: 80m
