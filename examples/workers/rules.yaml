rules:
  - {name: vendor, limit: 10/s, strict: true}
