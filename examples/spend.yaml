# Two pipelines: the first picks out payments, and feeds the second, which keeps a total. Its reducer is in spend.py.
project-id: my-project
ingress-subscription: ingress-subs

default:
  topic-name: default-topic

routing:
  - message-type: payment
    steps:
      - send: {pipeline: totals}

tests:
  - name: a payment is fed to totals when it is due
    send:
      - {data: 2.5, attributes: {message-type: payment, delay: 1m}}
    expect:
      - {at: 1m, pipeline: totals, data: 2.5}

pipelines:
  totals:
    default:
      topic-name: spend
      steps:
        - window:
            type: global
            reducer:
              plugin: {name: "spend:Spend", settings: {currency: USD}}
    tests:
      - name: payments add up
        send:
          - {data: 2.5, attributes: &customer {aggregation-id: customer-1}}
          - {at: 1s, data: 1, attributes: *customer}
        expect:
          - {data: {cents: 250, payments: 1, currency: USD}}
          - {data: {cents: 350, payments: 2, currency: USD}}
