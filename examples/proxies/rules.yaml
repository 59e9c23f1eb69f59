rules:
  - {name: visitors, limit: 5/min}
