apiVersion: policyhost/v1
hook: route
settings: {version: v1.34, percent: 100}
cases:
  - name: a sampled read goes to the canary
    input: &read
      verb: list
      resource: pods
      candidates:
        - {hostname: cp-1, version: v1.33.4}
        - {hostname: cp-2, version: v1.33.4}
        - &canary {hostname: cp-3, version: v1.34.3}
    want: {candidates: [2], reason: sampled for the canary}

  - name: any other read stays off it
    settings: {version: v1.34, percent: 0}
    input: *read
    want: {candidates: [0, 1]}

  - name: so does a write
    input: {<<: *read, verb: create}
    want: {candidates: [0, 1]}

  - name: and a watch, which would stay there for long
    input: {<<: *read, verb: watch}
    want: {candidates: [0, 1]}

  - name: what only the canary serves still goes to it
    input: {verb: create, candidates: [*canary]}
    want: {candidates: [0]}

  - name: a client that is too new for the others still goes to it
    input: {<<: *read, verb: watch, userAgent: kubelet/v1.34.3}
    want: {candidates: [2]}

  - name: v1.3 is not v1.34
    settings: {version: v1.3, percent: 100}
    input: *read
    want: {candidates: [0, 1, 2]}

  - name: the version is required
    settings: {}
    wantError: give the canary's version
