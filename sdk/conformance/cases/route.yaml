apiVersion: policyhost/v1
hook: route
cases:
  - name: every field crosses
    input:
      now: 2026-01-01T00:00:00.000000001Z
      cluster: prod
      replica: gateway-1
      verb: get
      group: apps
      version: v1
      resource: deployments
      subresource: scale
      namespace: default
      userAgent: kubectl/v1.34.3 é😀
      user: alice
      groups: [dev, "", ops]
      candidates: [{address: "10.0.0.11:6443", hostname: cp-1, version: v1.34.3}, {}]
    want:
      candidates: [0, 1]
      status: 0
      reason: 1767225600000000001|prod|gateway-1|get|apps|v1|deployments|scale|default|kubectl/v1.34.3 é😀|alice|dev,,ops|10.0.0.11:6443/cp-1/v1.34.3,//
  - name: absent fields are empty
    input: {candidates: [{}]}
    want: {candidates: [0], reason: "1767225600000000000||||||||||||//"}
  - name: a refusal
    input: {cluster: refuse}
    want: {status: 429, retryAfter: 3s, candidates: []}
  - name: abstention
    input: {cluster: abstain}
    want: abstain
  - name: a panic says why
    input: {cluster: panic}
    wantError: asked to panic
