apiVersion: policyhost/v1
hook: health
cases:
  - name: every field crosses
    input:
      cluster: prod
      target: cluster
      backend: {address: "[::1]:6443"}
      outcome: connectError
      latency: 1.5s
      failures: 4294967295
      successes: 2
      lastSuccess: now-1s
      healthy: true
      state: AAEC
    want:
      keep: true
      delay: 1.5s
      timeout: 3s
      state: AAEC/w==
      reason: 1767225600000000000|prod||1|[::1]:6443//|4|4294967295|2|1767225599000000000
  - name: an outcome from a later host is kept as its number
    input: {outcome: 9, latency: 1s}
    want: {keep: false, state: /w==, reason: "1767225600000000000|||0|//|9|0|0|0"}
