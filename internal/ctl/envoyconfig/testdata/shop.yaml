domain: shop
descriptors:
  - key: client
    detailed_metric: true
    rate_limit: {unit: SECOND, requests_per_unit: 10, name: general}
  - key: client
    value: partner
    rate_limit: {unlimited: true}
  - key: client
    value: monitor
  - key: path
    value: /f*
    share_threshold: true
    descriptors:
      - key: method
        rate_limit: {unit: minute, requests_per_unit: 30}
  - key: path
    value: /files/*
    rate_limit: {unit: hour, requests_per_unit: 1}
  - key: path
    shadow_mode: true
    rate_limit: {unit: day, requests_per_unit: 500}
  - key: plan
    value: 2024
    rate_limit:
      unit: week
      requests_per_unit: 7
      replaces: [{name: general}, {name: retired}]
  - key: export
    rate_limit: {unit: month, requests_per_unit: 3}
  - key: audit
    rate_limit: {unit: year, requests_per_unit: 2}
