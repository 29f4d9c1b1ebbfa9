# Relative paths start at /etc/policyhost, and the user policyhost must be able
# to read them. Every key is in /usr/share/doc/policyhost/docs/configuration.md.
apiVersion: policyhost/v1
listen: 127.0.0.1:6445
tls: {certFile: server.crt, keyFile: server.key}
admin: {listen: 127.0.0.1:6446}
stateDir: /var/lib/policyhost

clusters:
  - name: kubernetes
    kubeconfig: kubeconfig
    # List the API servers, so that each request can go to one that serves it:
    # backends:
    #   - {address: "10.0.0.11:6443", hostname: cp-1}
    # For clients that present certificates:
    # clientCAFile: ca.crt
    # frontProxy: {certFile: front-proxy-client.crt, keyFile: front-proxy-client.key}
