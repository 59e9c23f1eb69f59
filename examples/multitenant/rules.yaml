rules:
  - name: api
    limit: 100/s
    overrides:
      - {key: acme, limit: 1000/s}
      - {key: "trial-*", limit: 5/min}
  - {name: exports, quota: 1000/day}
