apiVersion: policyhost/v1
hook: token
cases:
  - name: a token of an hour is refreshed after 48 minutes
    input: &hour {requested: 1h, received: now, expiry: now+1h}
    want: {refreshAt: now+48m}

  - name: the lifetime that counts is the one granted, from its receipt
    input: {requested: 1h, received: now-1m, expiry: now+9m}
    want: {refreshAt: now+7m}

  - name: no leeway refreshes at the expiry
    settings: {leewayPercent: 0}
    input: *hour
    want: {refreshAt: now+1h}

  - name: the leeway is a setting
    settings: {leewayPercent: "75"}
    input: *hour
    want: {refreshAt: now+15m}

  - name: a lifetime of a century does not overflow
    input: {received: now, expiry: now+876000h}
    want: {refreshAt: now+700800h}

  - name: a leeway over 100 is refused
    settings: {leewayPercent: 101}
    wantError: must be from 0 to 100
