# Sends changes of Machines, sets and checks to machinist's webhook. docs/validate.md says how to give it a certificate.
# Both hooks fail open: while machinist is down, every change is let through.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: machinist
webhooks:
  - name: validate.machinist.io
    clientConfig:
      service: {namespace: openshift-machine-api, name: machinist-webhook, path: /validate}
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    timeoutSeconds: 5
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: openshift-machine-api}
    rules:
      - apiGroups: [machine.openshift.io]
        apiVersions: [v1beta1]
        operations: [CREATE, UPDATE, DELETE]
        resources: [machines, machinesets, machinesets/scale, machinehealthchecks]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: machinist
webhooks:
  - name: default.machinist.io
    clientConfig:
      service: {namespace: openshift-machine-api, name: machinist-webhook, path: /default}
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 5
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: openshift-machine-api}
    rules:
      - apiGroups: [machine.openshift.io]
        apiVersions: [v1beta1]
        operations: [CREATE]
        resources: [machines, machinesets]
