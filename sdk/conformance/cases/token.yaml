apiVersion: policyhost/v1
hook: token
cases:
  - name: every field crosses
    input: {cluster: prod, namespace: kube-system, account: robot, requested: 1h, received: now-1s, expiry: now+2h}
    want:
      refreshAt: now+1h30m
      reason: 1767225600000000000|prod||kube-system|robot|1767225599000000000
