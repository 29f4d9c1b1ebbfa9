apiVersion: policyhost/v1
hook: lease
cases:
  - name: every field crosses
    input:
      cluster: prod
      replica: gateway-1
      name: apiserver-1
      namespace: kube-system
      labels: {b: "2", a: ""}
      annotations: {note: drain}
      holder: holder-1
      renewTime: 1969-12-31T23:59:59Z
      duration: 1h
      silence: 10s
      selector: k=v
      ownID: apiserver-2
    want:
      valid: true
      recheckAfter: 10s
      reason: 1767225600000000000|prod|gateway-1|apiserver-1|kube-system|a=,b=2|note=drain|holder-1|-1000000000|3600000000000|10000000000|k=v|apiserver-2
  - name: absent fields are empty
    want: {valid: false, recheckAfter: 0s, reason: "1767225600000000000||||||||0|0|0||"}
