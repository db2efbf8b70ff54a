# An order expires unless it is paid within 30 minutes. The events exist already, and need no attributes.
project-id: my-project
ingress-subscription: [order-created, order-paid]
default: drop

routing:
  - name: expire
    subscription: order-created
    key: data.order.id
    delay: 30m
    topic-name: order-expired
    cancel-on:
      - {subscription: order-paid, when: data.state == "paid", key: data.order_id}

tests:
  - name: only the unpaid order expires
    send:
      - {at: 0s, subscription: order-created, data: {order: {id: 1}}}
      - {at: 0s, subscription: order-created, data: {order: {id: 2}}}
      - {at: 5m, subscription: order-paid, data: {order_id: "1", state: paid}}
      - {at: 6m, subscription: order-paid, data: {order_id: 2, state: declined}}
    expect:
      - {at: 30m, topic: order-expired, data: {order: {id: 2}}, attributes: {aggregation-id: "2"}}
