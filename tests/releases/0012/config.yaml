project-id: release
ingress-subscription: ingress-subs
dedup-window: 3650d  # so that its receipts and marks never age out
trace-window: 3650d
default: {topic-name: out}
routing:
  - {message-type: last, topic-name: out, aggregation: last}
  - {message-type: all, topic-name: out, aggregation: all, format: json}
  - {message-type: paused, topic-name: out}
  - {message-type: limited, topic-name: out, rate-limit: 5/s, rate-limit-by: '"one value"'}
  - message-type: kept
    topic-name: out
    steps: [{window: {type: global, trigger-every: 2, on-trigger: keep, reducer: {sum: data}}}]
  - message-type: sliding
    topic-name: out
    steps: [{window: {type: global, reducer: {plugin: "stored_last_three:Sliding"}}}]
  - message-type: chained
    topic-name: out
    steps:
      - window: {type: count, size: 2, reducer: {sum: data}}
      - window: {type: fixed, size: 1m, key: '"everyone"', format: json}
  - {message-type: series, topic-name: out, steps: [{window: {type: debounce, reducer: last}}, {delay: 1m}]}
  - message-type: failing
    topic-name: out
    steps: [{window: {type: count, size: 1, reducer: last}}, {filter: 'attributes.mended == "yes"'}]
schedules:
  - {name: yearly, cron: "@yearly", data: tick}
