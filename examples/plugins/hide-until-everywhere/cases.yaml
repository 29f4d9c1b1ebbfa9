apiVersion: policyhost/v1
hook: discovery
cases:
  - name: an API that one member lacks is hidden
    input: &upgrading
      group: resource.k8s.io
      version: v1
      members:
        - &old {address: "10.0.0.11:6443", hostname: cp-1, version: v1.33.4}
        - &new {address: "10.0.0.12:6443", hostname: cp-2, version: v1.34.3}
      candidates: [{source: builtin, backend: *new}]
    want: {candidates: [], reason: not served by cp-1 (v1.33.4)}

  - name: it is listed once every member serves it
    input:
      <<: *upgrading
      candidates: [{source: builtin, backend: *old}, {source: builtin, backend: *new}]
    want: abstain

  - name: or once the old server has left
    input: {<<: *upgrading, members: [*new]}
    want: abstain

  - name: a member that has not been heard from hides nothing
    input: {<<: *upgrading, members: [*new, {address: "10.0.0.13:6443"}]}
    want: abstain

  - name: a new CRD is listed at once
    input: {<<: *upgrading, group: example.com, candidates: [{source: crd, backend: *new}]}
    want: abstain

  - name: the core group is never hidden
    input: {<<: *upgrading, group: ""}
    want: abstain

  - name: groups limits the rule
    settings: {groups: [storage.k8s.io]}
    input: *upgrading
    want: abstain
