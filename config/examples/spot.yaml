# Two spot workers, for pods that tolerate their taint. On plain Kubernetes, apply ../spot-health-check.yaml too.
apiVersion: machine.openshift.io/v1beta1
kind: MachineSet
metadata:
  name: spot
spec:
  replicas: 2
  selector:
    matchLabels: &labels
      machine.openshift.io/cluster-api-cluster: demo
      machine.openshift.io/cluster-api-machineset: spot
  template:
    metadata:
      labels: *labels
    spec:
      taints:
        - key: example.com/spot
          effect: NoSchedule
      providerSpec:
        value:
          apiVersion: machine.openshift.io/v1beta1
          kind: AWSMachineProviderConfig
          ami:
            id: ami-0123456789abcdef0
          instanceType: m6i.large
          spotMarketOptions: {}
          metadataServiceOptions:
            authentication: Required
          iamInstanceProfile:
            id: demo-worker-profile
          placement:
            region: us-east-2
            availabilityZone: us-east-2b
          subnet:
            filters:
              - name: tag:Name
                values: [demo-private-us-east-2b]
          securityGroups:
            - filters:
                - name: tag:Name
                  values: [demo-node]
          blockDevices:
            - ebs:
                volumeSize: 120
                volumeType: gp3
                encrypted: true
          userDataSecret:
            name: worker-user-data
          credentialsSecret:
            name: aws-cloud-credentials
