# /etc/kubernetes/policyhost/config.yaml. Put your own servers under backends.
apiVersion: policyhost/v1
listen: ":8443" # the port of kubeadm's controlPlaneEndpoint
admin: {listen: "127.0.0.1:6446"}
stateDir: /var/lib/policyhost

# Outside the static Pod, the gateway may start before kubeadm has written the
# files below. The Pod mounts each of them, so name any other in both places.
waitForFiles: true

# kubeadm puts the controlPlaneEndpoint among this certificate's names.
tls:
  certFile: /etc/kubernetes/pki/apiserver.crt
  keyFile: /etc/kubernetes/pki/apiserver.key

clusters:
  - name: kubernetes
    # Once the cluster runs, rbac.yaml lets you swap this for a user with few rights.
    kubeconfig: /etc/kubernetes/admin.conf
    clientCAFile: /etc/kubernetes/pki/ca.crt
    frontProxy:
      certFile: /etc/kubernetes/pki/front-proxy-client.crt
      keyFile: /etc/kubernetes/pki/front-proxy-client.key
    backends:
      - {address: "10.0.0.11:6443", hostname: cp-1}
      - {address: "10.0.0.12:6443", hostname: cp-2}
      - {address: "10.0.0.13:6443", hostname: cp-3}
