# Three workers in one zone. The sandbox runs this as it is; on AWS, put in your own cluster id, image and names.
apiVersion: machine.openshift.io/v1beta1
kind: MachineSet
metadata:
  name: workers
spec:
  replicas: 3
  selector:
    matchLabels: &labels
      machine.openshift.io/cluster-api-cluster: demo
      machine.openshift.io/cluster-api-machineset: workers
  template:
    metadata:
      labels: *labels
    spec:
      providerSpec:
        value:
          apiVersion: machine.openshift.io/v1beta1
          kind: AWSMachineProviderConfig
          ami:
            id: ami-0123456789abcdef0
          instanceType: m6i.large
          iamInstanceProfile:
            id: demo-worker-profile
          placement:
            region: us-east-2
            availabilityZone: us-east-2a
          subnet:
            filters:
              - name: tag:Name
                values: [demo-private-us-east-2a]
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
