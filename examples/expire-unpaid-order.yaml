# Checkout publishes one message for each order, and payment cancels it. Only unpaid orders reach the topic.
project-id: my-project
ingress-subscription: ingress-subs

default:
  topic-name: default-topic

routing:
  - message-type: expire-order
    topic-name: expired-orders
    delay: 30m

tests:
  - name: only the unpaid order expires
    send:
      - {at: 0s, data: order 1, attributes: {message-type: expire-order, aggregation-id: order-1}}
      - {at: 0s, data: order 2, attributes: {message-type: expire-order, aggregation-id: order-2}}
      - {at: 29m, attributes: {message-type: expire-order, aggregation-id: order-1, jorel-control: cancel}}
    expect:
      - {at: 30m, topic: expired-orders, data: order 2}

  - name: a cancel needs the message's type as well as its id
    send:
      - {at: 0s, data: order 1, attributes: {message-type: expire-order, aggregation-id: order-1}}
      - {at: 1m, attributes: {aggregation-id: order-1, jorel-control: cancel}}
    expect:
      - {at: 30m, topic: expired-orders, data: order 1}
