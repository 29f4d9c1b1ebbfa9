# A static Pod for each control-plane node. Copy this file to
# /etc/kubernetes/manifests/, and config.yaml to /etc/kubernetes/policyhost/.
apiVersion: v1
kind: Pod
metadata:
  name: policyhost
  namespace: kube-system
  labels:
    component: policyhost
    tier: control-plane
spec:
  hostNetwork: true
  priorityClassName: system-node-critical
  terminationGracePeriodSeconds: 60
  securityContext:
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: policyhost
      # No image is published: import the one from "make dist" on each node.
      image: localhost/policyhost:v0.1.0
      args: [serve, --config, /etc/kubernetes/policyhost/config.yaml]
      # No readiness probe: nothing selects this Pod. Whatever holds the
      # control-plane address should check /readyz itself.
      startupProbe:
        httpGet: {host: 127.0.0.1, port: 6446, path: /livez}
        periodSeconds: 2
        failureThreshold: 60
      livenessProbe:
        httpGet: {host: 127.0.0.1, port: 6446, path: /livez}
        timeoutSeconds: 5
        failureThreshold: 6
      resources:
        requests: {cpu: 100m, memory: 256Mi}
      securityContext:
        # kubeadm's keys belong to root, with mode 0600.
        runAsUser: 0
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        # The whole folder, because a mount of one file would neither wait for
        # kubeadm to write it nor follow its renewal.
        - {name: kubernetes, mountPath: /etc/kubernetes, readOnly: true}
        - {name: state, mountPath: /var/lib/policyhost}
  volumes:
    - name: kubernetes
      hostPath: {path: /etc/kubernetes, type: Directory}
    - name: state
      hostPath: {path: /var/lib/policyhost, type: DirectoryOrCreate}
