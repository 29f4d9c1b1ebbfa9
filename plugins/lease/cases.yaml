apiVersion: policyhost/v1
hook: lease
cases:
  - name: a renewed lease is valid until it could fall silent
    input: &lease
      name: apiserver-1
      labels: {apiserver.kubernetes.io/identity: kube-apiserver}
      selector: apiserver.kubernetes.io/identity=kube-apiserver
      holder: apiserver-1_6b1c
      renewTime: now-10s
      duration: 1h
      silence: 10s
    want: {valid: true, recheckAfter: 4m50s}

  - name: or expire, if that is sooner
    input: {<<: *lease, duration: 30s}
    want: {valid: true, recheckAfter: 20s}

  - name: an expired lease is not valid
    input: {<<: *lease, renewTime: now-1h}
    want: {valid: false, reason: the lease has expired}

  - name: nor is a silent one
    input: {<<: *lease, silence: 5m}
    want: {valid: false, reason: the lease has not been renewed for 5m0s}

  - name: the silence allowed is a setting
    settings: {maxSilence: 10m}
    input: {<<: *lease, silence: 5m}
    want: {valid: true}

  - name: an old renewal time alone may be a clock that is behind
    input: {<<: *lease, renewTime: now-20m}
    want: {valid: true}

  - name: a lease of another kind of server is not valid
    input: {<<: *lease, labels: {apiserver.kubernetes.io/identity: other}}
    want: {valid: false}

  - name: nor is our own
    input: {<<: *lease, ownID: apiserver-1}
    want: {valid: false, reason: the lease is our own}

  - name: nor one that nobody holds
    input: {<<: *lease, holder: ""}
    want: {valid: false, reason: the lease has no holder}

  - name: no silence at all would reject every lease
    settings: {maxSilence: 0s}
    wantError: "maxSilence: must be more than 0"

  - name: a year of it is no reason to give an answer that the gateway would discard
    settings: {maxSilence: 8760h}
    input: {<<: *lease, duration: 0s}
    want: {valid: true, recheckAfter: 24h}
