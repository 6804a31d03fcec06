# Sets in the styles that clusters of different ages hold.
apiVersion: machine.openshift.io/v1beta1
kind: MachineSet
metadata:
  name: early
  creationTimestamp: null
spec:
  replicas: 1
  selector:
    matchLabels: &early
      machine.openshift.io/cluster-api-cluster: demo
      machine.openshift.io/cluster-api-machineset: early
  template:
    metadata: {labels: *early, creationTimestamp: null}
    spec:
      versions: {kubelet: ""}
      metadata:
        labels: {node-role.kubernetes.io/infra: ""}
      providerSpec:
        value:
          apiVersion: awsproviderconfig.openshift.io/v1beta1
          kind: AWSMachineProviderConfig
          metadata: {creationTimestamp: null}
          ami:
            filters: [{name: "tag:ready", values: ["yes"]}]
          instanceType: m4.xlarge
          iamInstanceProfile: {id: demo-worker}
          deviceIndex: 0
          publicIp: null
          keyName: on-call
          blockDevices: [{ebs: {iops: 0, volumeSize: 100, volumeType: gp2, kmsKey: {arn: ""}}}]
          placement: {region: us-east-2, availabilityZone: us-east-2b}
          subnet: {filters: [{name: "tag:Name", values: [demo-private-*]}]}
          securityGroups: [{filters: [{name: "tag:Name", values: [demo-node]}]}]
          tags: [{name: kubernetes.io/cluster/another, value: owned}]
          userDataSecret: {name: worker-user-data}
---
apiVersion: machine.openshift.io/v1beta1
kind: MachineSet
metadata:
  name: windows
spec:
  replicas: 1
  selector:
    matchLabels: &windows
      machine.openshift.io/cluster-api-cluster: demo
      machine.openshift.io/cluster-api-machineset: windows
  template:
    metadata:
      labels:
        <<: *windows
        machine.openshift.io/os-id: Windows
    spec:
      providerSpec:
        value:
          ami: {ID: ami-0aaaaaaaaaaaaaaaa}
          instanceType: m5.metal
          iamInstanceProfile: {id: demo-worker}
          publicIP: yes
          placement: {region: us-east-2, availabilityZone: us-east-2-chi-1a}
          subnet: {id: subnet-0aaaaaaaaaaaaaaaa}
          credentialsSecret: {name: aws-cloud-credentials}
          userDataSecret: {name: worker-user-data, namespace: openshift-machine-api}
---
apiVersion: machine.openshift.io/v1beta1
kind: MachineSet
metadata:
  name: builds
  annotations:
    machine.openshift.io/vCPU: "16"  # for scaling from zero
spec:
  deletePolicy: Oldest
  selector:
    matchLabels: &builds
      machine.openshift.io/cluster-api-cluster: demo
      machine.openshift.io/cluster-api-machineset: builds
  template:
    metadata: {labels: *builds}
    spec:
      lifecycleHooks: {}
      metadata: {}
      taints: [{key: builds, value: arm, effect: NoSchedule}]
      providerSpec:
        value:
          apiVersion: machine.openshift.io/v1beta1
          ami: {id: ami-0bbbbbbbbbbbbbbbb}
          instanceType: g5g.xlarge
          iamInstanceProfile: {id: demo-worker}
          blockDevices: [{ebs: {iops: 4000, volumeSize: 250, volumeType: gp3, throughput: 400}}]
          capacityReservationId: ""
          metadataServiceOptions: {}
          spotMarketOptions: {}
          placement: {region: us-east-2}
          subnet: {filters: [{name: "tag:Name", values: [demo-private]}]}
          securityGroups:
            - filters: [{name: "tag:Name", values: [demo-node]}]
            - filters: [{name: "tag:Name", values: [demo-lb]}]
          tags:
            - name: expires
              value: 2027-01-31T08:00+00:00
            - name: équipe
              value: 'Zoë''s builds'
          credentialsSecret: {name: aws-cloud-credentials}
          userDataSecret: {name: worker-user-data}
---
apiVersion: autoscaling.openshift.io/v1beta1
kind: MachineAutoscaler
metadata:
  name: builds
spec: {minReplicas: 0, maxReplicas: 9, scaleTargetRef: {kind: MachineSet, name: builds}}
---
apiVersion: machine.openshift.io/v1beta1
kind: MachineHealthCheck
metadata:
  name: workers
spec:
  selector:
    matchExpressions: [{key: machine.openshift.io/cluster-api-machineset, operator: Exists}]
  maxUnhealthy: 40%
  nodeStartupTimeout: "0"
  unhealthyConditions:
    - {type: Ready, status: "False", timeout: 1h30m}
