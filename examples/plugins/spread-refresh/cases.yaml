apiVersion: policyhost/v1
hook: token
cases:
  - name: an account has its own point in the window
    input: &token
      replica: gateway-1
      cluster: prod
      namespace: kube-system
      account: my-controller
      received: now
      expiry: now+1h
    want: {refreshAt: now+39m45s}

  - name: another cluster has another
    input: {<<: *token, cluster: staging}
    want: {refreshAt: now+48m40s}

  - name: and so has another replica
    input: {<<: *token, replica: gateway-2}
    want: {refreshAt: now+40m53s}

  - name: a window of no width is one point
    settings: {earliestPercent: 75, latestPercent: 75}
    input: *token
    want: {refreshAt: now+45m}

  - name: the window must lie within the lifetime
    settings: {latestPercent: 120}
    wantError: at most 100
