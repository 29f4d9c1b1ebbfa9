apiVersion: policyhost/v1
hook: route
settings: {userAgents: [backup-operator/], users: ["system:kube-scheduler"]}
cases:
  - name: a listed client gets one server
    input: &noisy
      userAgent: backup-operator/v2.1.0 (linux/amd64)
      candidates:
        - &cp1 {address: "10.0.0.11:6443", hostname: cp-1}
        - &cp2 {address: "10.0.0.12:6443", hostname: cp-2}
        - &cp3 {address: "10.0.0.13:6443", hostname: cp-3}
    want: {candidates: [1]}

  - name: the same one in whatever order they are offered
    input: {<<: *noisy, candidates: [*cp3, *cp1, *cp2]}
    want: {candidates: [2]}

  - name: it stays there when another server leaves
    input: {<<: *noisy, candidates: [*cp2, *cp3]}
    want: {candidates: [0]}

  - name: it moves when its own does
    input: {<<: *noisy, candidates: [*cp1, *cp3]}
    want: {candidates: [0]}

  - name: a certificate's user can be pinned too
    input: {<<: *noisy, userAgent: "", user: "system:kube-scheduler"}
    want: {reason: "system:kube-scheduler is pinned"}

  - name: other clients are left to the built-in policy
    input: {<<: *noisy, userAgent: kubectl/v1.34.3}
    want: abstain
