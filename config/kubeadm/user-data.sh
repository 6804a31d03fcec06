#!/usr/bin/env bash
# Joins an instance to a kubeadm cluster. Its image must have containerd, the kubelet and kubeadm 1.31 or later.
# machinist-join-token fills in the words between @ signs, and puts the result in the Secret that a set names.
set -euo pipefail

service=${AWS_EC2_METADATA_SERVICE_ENDPOINT:-http://169.254.169.254}
ask() { curl --silent --show-error --fail --retry 5 "$@"; }
session=$(ask --request PUT --header 'X-aws-ec2-metadata-token-ttl-seconds: 300' "$service/latest/api/token")
metadata() { ask --header "X-aws-ec2-metadata-token: $session" "$service/latest/meta-data/$1"; }
instance=$(metadata instance-id)
zone=$(metadata placement/availability-zone)
# A VPC with several domain names gives several host names.
names=$(metadata local-hostname)

config=$(mktemp)
trap 'rm -f "$config"' EXIT
cat >"$config" <<END
apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery:
  bootstrapToken:
    apiServerEndpoint: "@ENDPOINT@"
    token: "@TOKEN@"
    caCertHashes: [@CA_HASHES@]
nodeRegistration:
  name: ${names%% *}
  criSocket: unix:///run/containerd/containerd.sock
  kubeletExtraArgs:
    # This is how machinist and the cluster autoscaler tell which Machine a Node is.
    - name: provider-id
      value: aws:///$zone/$instance
    - name: node-labels
      value: topology.kubernetes.io/zone=$zone
    # If the cluster runs the AWS cloud controller manager:
    # - name: cloud-provider
    #   value: external
END
kubeadm join --config "$config"
