rules:
  - name: db
    concurrency: 5
  - name: early
    limit: 1/s
    overrides:
      - {key: "single", limit: 3/s}
      - {key: "written", limit: 2/s}
      - {key: "t4-*", limit: 145/s}
      - {key: "t3-*", limit: 144/s}
      - {key: "t2-*", limit: 143/s}
      - {key: "t1-*", limit: 147/s}
      - {key: "t0-*", limit: 146/s}
  - name: file
    limit: 1/s
    overrides:
      - {key: "k", limit: 5/s, expires: "2100-01-01T00:00:00Z"}
  - name: late
    limit: 1/s
    overrides:
      - {key: "covered", limit: 4/s, expires: "2100-01-01T00:00:00Z"}
      - {key: "single", limit: 3/s}
      - {key: "written", limit: 2/s}
  - name: plan
    quota: 9/day
    timezone: Asia/Tokyo
    envoy:
      domain: d
      descriptor:
        - {key: "u"}
