apiVersion: policyhost/v1
hook: lease
cases:
  - name: a lease without the annotation is valid
    input: &lease
      labels: {kubernetes.io/hostname: cp-1}
      holder: apiserver-1_6b1c
      renewTime: now-5s
      duration: 1h
      now: 2026-03-01T10:00:00Z
    want: {valid: true}

  - name: the annotation drains the server
    input: {<<: *lease, annotations: {policyhost/drain: "true"}}
    want: {valid: false, reason: drained by the annotation policyhost/drain}

  - name: false does not
    input: {<<: *lease, annotations: {policyhost/drain: "false"}}
    want: {valid: true}

  - name: a time drains it until then
    input: {<<: *lease, annotations: {policyhost/drain: "2026-03-01T10:02:00Z"}}
    want: {valid: false, recheckAfter: 2m}

  - name: and no longer
    input: {<<: *lease, annotations: {policyhost/drain: "2026-03-01T09:59:59Z"}}
    want: {valid: true}

  - name: a mistyped time drains it until the annotation is removed
    input: {<<: *lease, annotations: {policyhost/drain: "2026-03-01 09:00"}}
    want: {valid: false}

  - name: a silent lease is still rejected
    settings: {maxSilence: 1m}
    input: {<<: *lease, silence: 90s}
    want: {valid: false}
