apiVersion: policyhost/v1
hook: discovery
cases:
  - name: every candidate of the lowest source is united, stale or not
    input: &batch
      group: batch
      version: v1
      candidates: [{source: crd}, {source: builtin}, {source: builtin, stale: true}, {source: 150}]
    want: {candidates: [1, 2]}

  - name: an aggregated API beats a built-in one
    input: {<<: *batch, candidates: [{source: builtin}, {source: aggregator}]}
    want: {candidates: [1]}

  - name: a listed group-version is hidden
    settings: &hide {hide: [batch/v1]}
    input: *batch
    want: {candidates: []}

  - name: another version of its group is not
    settings: *hide
    input: {<<: *batch, version: v1beta1}
    want: {candidates: [1, 2]}

  - name: v1 alone means the core group
    settings: {hide: [v1]}
    input: {<<: *batch, group: ""}
    want: {candidates: []}

  - name: and no other
    settings: {hide: [v1]}
    input: *batch
    want: {candidates: [1, 2]}

  - name: a group without a version is refused
    settings: {hide: [batch]}
    wantError: want group/version

  - name: and so is a wildcard
    settings: {hide: [batch/*]}
    wantError: want group/version
