rules:
  - name: api
    limit: 1000/s
    burst: 2000
    mode: optimistic
    on_outage: allow
    shadow: true
    max_keys: 10000
    overrides:
      - {key: acme, limit: 5000/s, expires: 2031-05-01T12:00:00+02:00}
      - {key: "trial-*", limit: 10/s, burst: 50}
  - name: vendor
    limit: 100/min
    strict: true
    overrides:
      - {key: bulk, limit: 500/min}
  - name: plan
    quota: 1000000/month
    timezone: Europe/Berlin
    overrides:
      - {key: big, quota: 50/day}
      - {key: tokyo, quota: 5/week, timezone: Asia/Tokyo}
      - {key: staff, limit: unlimited}
  - name: database
    concurrency: 50
    target_latency: 250ms
    overrides:
      - {key: reports, concurrency: 5}
      - {key: search, concurrency: 9, target_latency: 1s}
  - name: open
    limit: unlimited
    overrides:
      - {key: abuser, limit: 0/s}
  - name: downloads
    limit: 20/15min
    envoy:
      domain: shop
      descriptor:
        - {key: path, value: "/files/*", share_threshold: true, order: 1}
        - {key: user}
      replaces: [api]
