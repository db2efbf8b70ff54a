# Each tenant's usage by the minute in which it happened. A minute's outputs add up to its exact total.
project-id: my-project
ingress-subscription: ingress-subs

default:
  topic-name: default-topic

routing:
  - message-type: usage
    topic-name: totals
    steps:
      - window:
          key: data.tenant
          type: fixed
          size: 1m
          time: data.at
          allowed-lateness: 5m
          reducer: {sum: data.cost}

tests:
  - name: each tenant gets an exact total at the end of the minute
    send:
      - {at: 10s, data: {tenant: a, cost: 0.1, at: "2030-01-01T00:00:10Z"}, attributes: &usage {message-type: usage}}
      - {at: 20s, data: {tenant: b, cost: 7, at: "2030-01-01T00:00:20Z"}, attributes: *usage}
      - {at: 30s, data: {tenant: a, cost: 0.2, at: "2030-01-01T00:00:30Z"}, attributes: *usage}
    expect:
      - {at: 1m, topic: totals, data: 0.3, attributes: {aggregation-id: a, jorel-window-start: "2030-01-01T00:00:00Z"}}
      - {at: 1m, topic: totals, data: 7, attributes: {aggregation-id: b}}

  - name: a straggler is added within five minutes, and is a dead letter after that
    send:
      - {at: 10s, data: {tenant: a, cost: 1, at: "2030-01-01T00:00:10Z"}, attributes: *usage}
      - {at: 3m, data: {tenant: a, cost: 2, at: "2030-01-01T00:00:20Z"}, attributes: *usage}
      - {at: 7m, data: {tenant: a, cost: 4, at: "2030-01-01T00:00:30Z"}, attributes: *usage}
    expect:
      - {at: 1m, data: 1, attributes: {jorel-trigger: watermark}}
      - {at: 6m, data: 2, attributes: {jorel-trigger: done}}
      - {dead-letter: too late}
