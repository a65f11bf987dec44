# A worker that runs each task as a Job, in a namespace that holds none of the cloud's secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: harness-agents
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: harness-worker, namespace: harness}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: harness-worker, namespace: harness-agents}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, delete, deletecollection]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/attach, pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [pods/attach, secrets], verbs: [create]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: harness-worker, namespace: harness-agents}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: harness-worker}
subjects: [{kind: ServiceAccount, name: harness-worker, namespace: harness}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: harness-worker, namespace: harness}
data:
  worker.yaml: |
    nats: {url: "tls://harness-cloud.harness.svc:4222", ca: /secrets/ca.pem, token_file: /secrets/nats.token}
    node: {cpu: 8, memory: 16Gi}   # how much of the cluster its Jobs may use
    kubernetes: {namespace: harness-agents}
---
# A StatefulSet, so that a worker has the same name after a restart and clears away its old Jobs.
# It listens on no port, so it has no probes: the cloud moves the tasks of one that falls silent.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: harness-worker, namespace: harness}
spec:
  serviceName: harness-worker
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: harness-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: harness-worker}
    spec:
      serviceAccountName: harness-worker
      enableServiceLinks: false
      terminationGracePeriodSeconds: 330 # longer than drain in worker.yaml
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: harness-cloud
          command: [harness-worker, run, --log-format=json]
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/harness-worker, readOnly: true}
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: harness-worker}}
        - name: secrets
          secret:
            secretName: harness-cloud
            defaultMode: 288 # 0440
            items: [{key: ca.pem, path: ca.pem}, {key: nats.token, path: nats.token}]
        - {name: tmp, emptyDir: {sizeLimit: 64Mi}}
