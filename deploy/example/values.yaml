# The chart's values for app.yaml, run in the namespace "default".
clientNamespaces: [default]
rules:
  - {name: api, limit: 100/s}
  - {name: exports, quota: 1000/day}
