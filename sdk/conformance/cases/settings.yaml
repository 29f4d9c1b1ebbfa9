apiVersion: policyhost/v1
hook: route
cases:
  - name: defaults apply
    input: &show {cluster: settings, candidates: [{}]}
    want: &defaults {reason: default|7|0|false|0|||0}
  - name: null keeps the default
    settings: {text: null, number: null, nested: null}
    input: *show
    want: *defaults
  - name: every type is read
    settings:
      text: "a \"quoted\" <é😀> \\ \u2028"
      number: -9007199254740993
      ratio: 0.25
      flag: true
      wait: 1h2m3.5s
      list: [a, b]
      table: {z: "1", a: "2"}
      nested: {count: 4294967295}
    input: *show
    want: {reason: "a \"quoted\" <é😀> \\ \u2028|-9007199254740993|250|true|3723500000000|a,b|a=2,z=1|4294967295"}
  - name: numbers and booleans may be quoted
    settings: {number: "42", ratio: "1.5", flag: "yes"}
    input: *show
    want: {reason: default|42|1500|true|0|||0}
  - {name: an unknown key, settings: {txt: a}, wantError: "txt: unknown setting; known: text, number, ratio, flag, wait, list, table, nested"}
  - {name: an unknown nested key, settings: {nested: {size: 1}}, wantError: "nested.size: unknown setting; known: count"}
  - {name: a fraction for a whole number, settings: {number: 1.5}, wantError: 'number: want a whole number, got "1.5"'}
  - {name: a negative count, settings: {nested: {count: -1}}, wantError: "nested.count: want a whole number, 0 or more"}
  - {name: a count that overflows, settings: {nested: {count: 4294967296}}, wantError: "nested.count: want a whole number"}
  - {name: a number for a string, settings: {text: 1.30}, wantError: "text: want a string, got 1.3; put it in quotes"}
  - {name: a word for a boolean, settings: {flag: maybe}, wantError: "flag: want true or false"}
  - {name: a duration without a unit, settings: {wait: 30}, wantError: "wait: want a duration with a unit"}
  - {name: one value for a list, settings: {list: a}, wantError: "list: want a list"}
  - {name: a bad entry in a list, settings: {list: [a, [b]]}, wantError: "list[1]: want a string, got a list"}
  - {name: the plugin's own check, settings: {number: 13}, wantError: "number: 13 is unlucky"}
