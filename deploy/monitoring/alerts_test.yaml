# Each alert stays quiet through what is harmless, and then fires.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: every replica stands by
    interval: 1m
    input_series:
      - {series: 'ration_leader_leading{job="leader", instance="a"}', values: 1x4 0x10}
      - {series: 'ration_leader_leading{job="leader", instance="b"}', values: 0x15}
      - {series: 'ration_leader_unconfirmed{job="leader", instance="a"}', values: 0x15}
      - {series: 'ration_leader_unconfirmed{job="leader", instance="b"}', values: 0x15}
    alert_rule_test:
      - {eval_time: 5m, alertname: RationNoLeader, exp_alerts: []}
      - eval_time: 7m
        alertname: RationNoLeader
        exp_alerts:
          - exp_labels: {severity: critical, job: leader}
            exp_annotations: {summary: "No replica serves agents, or none is scraped."}

  - name: no replica is scraped
    interval: 1m
    input_series:
      - {series: 'ration_leader_leading{job="leader", instance="a"}', values: 1x4 stale}
    alert_rule_test:
      - {eval_time: 4m, alertname: RationNoLeader, exp_alerts: []}
      - eval_time: 7m
        alertname: RationNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No replica serves agents, or none is scraped."}

  - name: etcd is out of reach
    interval: 1m
    input_series:
      - {series: 'ration_leader_unconfirmed{job="leader", instance="a"}', values: 0 1 0 1x5}
      - {series: 'ration_leader_leading{job="leader", instance="a"}', values: 1 0 1 0x5}
    alert_rule_test:
      - {eval_time: 7m, alertname: RationNoLeader, exp_alerts: []}
      - {eval_time: 2m, alertname: RationLeaderUnconfirmed, exp_alerts: []}
      - eval_time: 5m
        alertname: RationLeaderUnconfirmed
        exp_alerts:
          - exp_labels: {severity: critical, job: leader, instance: a}
            exp_annotations: {summary: "The leader a cannot reach etcd. It serves on, except for rules that deny in an outage."}

  - name: the standbys are gone, while a lone replica elsewhere is fine
    interval: 1m
    input_series:
      - {series: 'ration_leader_replicas{job="leader", instance="a"}', values: 3x4 1x20}
      - {series: 'ration_leader_replicas{job="lone"}', values: 1x25}
    alert_rule_test:
      - {eval_time: 10m, alertname: RationNoStandby, exp_alerts: []}
      - eval_time: 16m
        alertname: RationNoStandby
        exp_alerts:
          - exp_labels: {severity: warning, job: leader}
            exp_annotations: {summary: "Only one replica is left."}

  - name: a rollout passes, and a crash loop does not
    interval: 1m
    input_series:
      - {series: 'ration_leader_term{job="leader", instance="a"}', values: 1 2 3 4x20 5+1x6}
    alert_rule_test:
      - {eval_time: 10m, alertname: RationFrequentElections, exp_alerts: []}
      - eval_time: 30m
        alertname: RationFrequentElections
        exp_alerts:
          - exp_labels: {severity: warning, job: leader}
            exp_annotations: {summary: "The leader changed 7 times in 15 minutes."}

  - name: the rules file stays broken
    interval: 1m
    input_series:
      - {series: 'ration_leader_rules_file_error{job="leader", instance="a"}', values: 0 1 0 1x5}
    alert_rule_test:
      - {eval_time: 4m, alertname: RationRulesFileError, exp_alerts: []}
      - eval_time: 6m
        alertname: RationRulesFileError
        exp_alerts:
          - exp_labels: {severity: warning, job: leader, instance: a}
            exp_annotations: {summary: "The rules file of a is not in force."}

  - name: shedding once passes, and lasting shedding does not
    interval: 1m
    input_series:
      - {series: 'ration_leader_shed_asks_total{job="leader", instance="a"}', values: 0 50x10 100+50x10}
    alert_rule_test:
      - {eval_time: 6m, alertname: RationLeaderShedding, exp_alerts: []}
      - eval_time: 18m
        alertname: RationLeaderShedding
        exp_alerts:
          - exp_labels: {severity: warning, job: leader, instance: a}
            exp_annotations: {summary: "The leader a is overloaded and sheds asks."}

  - name: agents are held back, though nothing is shed
    interval: 1m
    input_series:
      - {series: 'ration_leader_max_asks{job="leader", instance="a"}', values: 0 4096 0x8 120x10}
    alert_rule_test:
      - {eval_time: 7m, alertname: RationLeaderShedding, exp_alerts: []}
      - eval_time: 18m
        alertname: RationLeaderShedding
        exp_alerts:
          - exp_labels: {severity: warning, job: leader, instance: a}
            exp_annotations: {summary: "The leader a is overloaded and sheds asks."}

  - name: checkpoints stop
    interval: 1m
    input_series:
      - {series: 'ration_leader_checkpoint_age_seconds{job="leader", instance="a"}', values: 1x4 60+60x5}
    alert_rule_test:
      - {eval_time: 5m, alertname: RationCheckpointsLate, exp_alerts: []}
      - eval_time: 7m
        alertname: RationCheckpointsLate
        exp_alerts:
          - exp_labels: {severity: warning, job: leader, instance: a}
            exp_annotations: {summary: "Usage has not been saved to etcd for 3m 0s."}

  - name: one agent of two loses the leader
    interval: 1m
    input_series:
      - {series: 'ration_agent_outage{job="shop", instance="x"}', values: 0 1 0 1x5}
      - {series: 'ration_agent_outage{job="shop", instance="y"}', values: 0x8}
    alert_rule_test:
      - {eval_time: 4m, alertname: RationAgentOutage, exp_alerts: []}
      - eval_time: 6m
        alertname: RationAgentOutage
        exp_alerts:
          - exp_labels: {severity: critical, job: shop}
            exp_annotations: {summary: "Agents of shop without a confirmed leader: 1."}

  - name: calls at start-up pass, and lasting ones do not
    interval: 1m
    input_series:
      - {series: 'ration_agent_not_ready_total{job="shop", instance="x"}', values: 0 9x10 20+10x10}
    alert_rule_test:
      - {eval_time: 6m, alertname: RationAgentWithoutRules, exp_alerts: []}
      - eval_time: 18m
        alertname: RationAgentWithoutRules
        exp_alerts:
          - exp_labels: {severity: critical, job: shop}
            exp_annotations: {summary: "Agents of shop are called but have no rules."}

  - name: asks turn slow
    interval: 1m
    input_series:
      - {series: 'ration_agent_ask_duration_seconds_bucket{job="shop", instance="x", le="0.01"}', values: 0+100x15 1500x20}
      - {series: 'ration_agent_ask_duration_seconds_bucket{job="shop", instance="x", le="0.25"}', values: 0+100x35}
      - {series: 'ration_agent_ask_duration_seconds_bucket{job="shop", instance="x", le="+Inf"}', values: 0+100x35}
    alert_rule_test:
      - {eval_time: 15m, alertname: RationSlowAsks, exp_alerts: []}
      - eval_time: 30m
        alertname: RationSlowAsks
        exp_alerts:
          - exp_labels: {severity: warning, job: shop}
            exp_annotations: {summary: "One ask in a hundred from shop takes over 100 ms."}

  - name: a rule passes max_keys
    interval: 1m
    input_series:
      - {series: 'ration_leader_hashed_total{job="leader", instance="a", rule="api"}', values: 0x12 5+5x15}
    alert_rule_test:
      - {eval_time: 12m, alertname: RationTooManyKeys, exp_alerts: []}
      - eval_time: 25m
        alertname: RationTooManyKeys
        exp_alerts:
          - exp_labels: {severity: warning, job: leader, rule: api}
            exp_annotations: {summary: "Rule api has more keys than leader has room for."}

  - name: an agent passes its cap on keys
    interval: 1m
    input_series:
      - {series: 'ration_agent_beyond_cap_total{job="shop", instance="x", rule="api"}', values: 0x12 5+5x15}
    alert_rule_test:
      - {eval_time: 12m, alertname: RationTooManyKeys, exp_alerts: []}
      - eval_time: 25m
        alertname: RationTooManyKeys
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, rule: api}
            exp_annotations: {summary: "Rule api has more keys than shop has room for."}

  - name: only a busy rule that mostly refuses is reported
    interval: 1m
    input_series:
      - {series: 'ration_leader_tokens_total{rule="api", outcome="admitted", job="leader"}', values: 0+600x20}
      - {series: 'ration_leader_tokens_total{rule="api", outcome="refused", job="leader"}', values: 0+900x20}
      - {series: 'ration_leader_tokens_total{rule="fine", outcome="admitted", job="leader"}', values: 0+900x20}
      - {series: 'ration_leader_tokens_total{rule="fine", outcome="refused", job="leader"}', values: 0+600x20}
      - {series: 'ration_leader_tokens_total{rule="quiet", outcome="admitted", job="leader"}', values: 0+1x20}
      - {series: 'ration_leader_tokens_total{rule="quiet", outcome="refused", job="leader"}', values: 0+9x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: RationMostlyRefused, exp_alerts: []}
      - eval_time: 20m
        alertname: RationMostlyRefused
        exp_alerts:
          - exp_labels: {severity: info, job: leader, rule: api}
            exp_annotations: {summary: "Rule api refuses more than it admits."}

  - name: one etcd is half full, one grows steadily, and one is compacted
    interval: 1m
    input_series:
      - {series: 'ration_leader_etcd_used_bytes{job="large"}', values: 400x4 600x10}
      - {series: 'ration_leader_etcd_quota_bytes{job="large"}', values: 1000x15}
      - {series: 'ration_leader_etcd_used_bytes{job="growing"}', values: 0+1x200}
      - {series: 'ration_leader_etcd_quota_bytes{job="growing"}', values: 1000x200}
      - {series: 'ration_leader_etcd_used_bytes{job="compacted"}', values: 0+10x10 100x190}
      - {series: 'ration_leader_etcd_quota_bytes{job="compacted"}', values: 1000x200}
    alert_rule_test:
      - {eval_time: 4m, alertname: RationEtcdFilling, exp_alerts: []}
      - eval_time: 8m
        alertname: RationEtcdFilling
        exp_alerts:
          - exp_labels: {severity: warning, job: large}
            exp_annotations: {summary: "etcd is half full, or will be full within a day."}
      - eval_time: 185m
        alertname: RationEtcdFilling
        exp_alerts:
          - exp_labels: {severity: warning, job: growing}
            exp_annotations: {summary: "etcd is half full, or will be full within a day."}
