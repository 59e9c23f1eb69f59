rules:
  - {name: llm-tokens, limit: 1000/min}
  - {name: llm-calls, concurrency: 4}
