# The leader's --rules file.
rules:
  - name: slow
    limit: 100/year
    overrides:
      - {key: "trial-*", limit: 10/year}
  - {name: strict, limit: 100/year, strict: true}
  - {name: quota, quota: 1000/month, timezone: Europe/Berlin}
