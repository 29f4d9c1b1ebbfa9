apiVersion: policyhost/v1
hook: health
cases:
  - name: a server fails
    input: &fails {now: now, outcome: notReady, failures: 1, healthy: true}
    want: {keep: false}

  - name: and is readmitted by its first good probe
    carryState: true
    input: &recovers {now: now+10s, outcome: success, successes: 1, healthy: false}
    want: {keep: true}

  - name: it fails again
    carryState: true
    input: {<<: *fails, now: now+20s}
    want: {keep: false}

  - name: and is readmitted again
    carryState: true
    input: {<<: *recovers, now: now+30s}
    want: {keep: true}

  - name: it fails a third time within a minute
    carryState: true
    input: {<<: *fails, now: now+40s}
    want: {keep: false}

  - name: so good probes no longer readmit it
    carryState: true
    input: {<<: *recovers, now: now+50s}
    want: {keep: false, reason: "flapping: suppressed for another 7m26s"}

  - name: until the penalty has decayed
    carryState: true
    input: {<<: *recovers, now: now+9m, successes: 490}
    want: {keep: true}

  - name: a cluster is left to the built-in rules
    input: {target: cluster, outcome: timeout, failures: 5, healthy: true}
    want: {keep: false, delay: 30s}

  - name: reuse must lie below suppress
    settings: {suppress: 2, reuse: 3}
    wantError: less than suppress
