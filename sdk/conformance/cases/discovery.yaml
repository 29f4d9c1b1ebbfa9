apiVersion: policyhost/v1
hook: discovery
cases:
  - name: every field crosses
    input:
      cluster: prod
      group: apps
      version: v1
      members: [{hostname: cp-1}, {hostname: cp-2}]
      candidates:
        - {source: crd, backend: {hostname: cp-1}, stale: true, groupPriority: -5, versionPriority: 15, resources: [a, b]}
        - {source: 150, groupPriority: 17800}
    want:
      candidates: [1]
      reason: 1767225600000000000|prod||apps|v1|/cp-1/,/cp-2/|200|/cp-1/|true|-5|15|a,b|150|//|false|17800|0|
  - name: absent fields are empty
    input: {candidates: [{}]}
    want: {candidates: [0], reason: "1767225600000000000||||||0|//|false|0|0|"}
  - name: a reply of all zeros does not abstain
    input: {cluster: empty}
    want: {candidates: [], reason: ""}
