apiVersion: policyhost/v1
hook: health
cases:
  - name: a new backend is admitted by its first success, whatever the threshold
    settings: {backend: {successThreshold: 3, interval: 2s}}
    input: {outcome: success, successes: 1, healthy: false}
    want: {keep: true, delay: 2s, timeout: 1s}

  - name: a backend that is not ready is ejected at once
    input: {outcome: notReady, failures: 1, healthy: true}
    want: {keep: false, reason: not ready, delay: 1s}

  - name: as is one that refuses connections
    input: {outcome: connectError, failures: 1, healthy: true}
    want: {keep: false}

  - name: one timeout is checked again without a pause
    input: {outcome: timeout, failures: 1, healthy: true}
    want: {keep: true, delay: 0s}

  - name: the second ejects
    input: {outcome: timeout, failures: 2, healthy: true}
    want: {keep: false, delay: 1s}

  - name: a timeout admits nobody
    input: {outcome: timeout, failures: 1, healthy: false}
    want: {keep: false, delay: 1s}

  - name: refusing the gateway's credentials is not the server's fault
    input: {outcome: unauthorized, failures: 9, healthy: false}
    want: {keep: true, delay: 1s}

  - name: state from another plugin is ignored
    input: {outcome: success, successes: 1, healthy: false, state: ////////////////}
    want: {keep: true, state: ""}

  - name: a cluster that connects is probed every 10 seconds
    input: {target: cluster, outcome: success, successes: 1, healthy: false}
    want: {keep: true, delay: 10s, timeout: 5s}

  - name: it survives four failures
    input: {target: cluster, outcome: connectError, failures: 4, healthy: true}
    want: {keep: true, delay: 10s}

  - name: the fifth disconnects it for 30 seconds
    input: {target: cluster, outcome: timeout, failures: 5, healthy: true}
    want: {keep: false, delay: 30s}

  - name: a 401 reconnects it at once
    input: {target: cluster, outcome: unauthorized, failures: 1, healthy: true}
    want: {keep: false, delay: 0s}

  - name: a failure to connect waits, even a 401
    input: {target: cluster, outcome: unauthorized, failures: 1, healthy: false}
    want: {keep: false, delay: 30s}

  - name: a threshold of zero is refused
    settings: {cluster: {failureThreshold: 0}}
    wantError: "cluster.failureThreshold: must be more than 0"

  - name: the longest pause and timeout are ones that the gateway obeys
    settings: {backend: {interval: 1h, timeout: 10m}}
    input: {outcome: success, healthy: true}
    want: {delay: 1h, timeout: 10m}

  - name: a longer pause is refused
    settings: {cluster: {reconnectDelay: 61m}}
    wantError: "cluster.reconnectDelay: must be at most 1h"

  - name: as is a longer timeout
    settings: {backend: {timeout: 11m}}
    wantError: "backend.timeout: must be at most 10m"
