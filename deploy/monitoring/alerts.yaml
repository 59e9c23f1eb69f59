# Prometheus alert rules. The runbook is docs/operating.md; `make check-alerts` tests them.
groups:
  - name: ration
    rules:
      - alert: RationNoLeader
        expr: max by (namespace, job) (ration_leader_leading + ration_leader_unconfirmed) == 0 or absent(ration_leader_leading)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No replica serves agents, or none is scraped."

      - alert: RationLeaderUnconfirmed
        expr: ration_leader_unconfirmed == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The leader {{ $labels.instance }} cannot reach etcd. It serves on, except for rules that deny in an outage."

      # An installation that only ever had one replica is left alone.
      - alert: RationNoStandby
        expr: |
          max by (namespace, job) (ration_leader_replicas) == 1
          and max by (namespace, job) (max_over_time(ration_leader_replicas[1d])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Only one replica is left."

      # The term, unlike a count of elections, outlives a replica that crashes.
      - alert: RationFrequentElections
        expr: changes((max by (namespace, job) (ration_leader_term))[15m:15s]) > 5
        labels: {severity: warning}
        annotations:
          summary: "The leader changed {{ $value }} times in 15 minutes."

      - alert: RationRulesFileError
        expr: ration_leader_rules_file_error == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The rules file of {{ $labels.instance }} is not in force."

      - alert: RationLeaderShedding
        expr: rate(ration_leader_shed_asks_total[2m]) > 0 or ration_leader_max_asks > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The leader {{ $labels.instance }} is overloaded and sheds asks."

      - alert: RationCheckpointsLate
        expr: ration_leader_checkpoint_age_seconds > 30
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Usage has not been saved to etcd for {{ $value | humanizeDuration }}."

      # The trend counts only with hours behind it, since a new etcd grows until it is first compacted.
      - alert: RationEtcdFilling
        expr: |
          max by (namespace, job) (ration_leader_etcd_used_bytes / (ration_leader_etcd_quota_bytes > 0)) > 0.5
          or max by (namespace, job) (
            predict_linear(ration_leader_etcd_used_bytes[3h], 86400) / (ration_leader_etcd_quota_bytes > 0)
            and ration_leader_etcd_used_bytes offset 3h
          ) > 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "etcd is half full, or will be full within a day."

      - alert: RationAgentOutage
        expr: sum by (namespace, job) (ration_agent_outage) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Agents of {{ $labels.job }} without a confirmed leader: {{ $value }}."

      - alert: RationAgentWithoutRules
        expr: sum by (namespace, job) (rate(ration_agent_not_ready_total[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Agents of {{ $labels.job }} are called but have no rules."

      - alert: RationSlowAsks
        expr: histogram_quantile(0.99, sum by (namespace, job, le) (rate(ration_agent_ask_duration_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One ask in a hundred from {{ $labels.job }} takes over 100 ms."

      - alert: RationTooManyKeys
        expr: |
          sum by (namespace, job, rule) (rate(ration_leader_hashed_total[5m])) > 0
          or sum by (namespace, job, rule) (rate(ration_agent_beyond_cap_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Rule {{ $labels.rule }} has more keys than {{ $labels.job }} has room for."

      # Refusing is a limiter's job, so this only informs, and not below a token a second.
      - alert: RationMostlyRefused
        expr: |
          sum by (namespace, job, rule) (rate(ration_leader_tokens_total{outcome="refused"}[5m]))
          > sum by (namespace, job, rule) (rate(ration_leader_tokens_total{outcome="admitted"}[5m]))
          > 1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Rule {{ $labels.rule }} refuses more than it admits."
