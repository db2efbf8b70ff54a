# An order is ready once it is both paid and reserved. One that is not ready within an hour goes to support.
project-id: my-project
ingress-subscription: [payments, stock]

default:
  name: fulfil
  key: data.order
  steps:
    - window:
        type: debounce
        format: json
        until: members.exists(m, has(m.data.paid)) && members.exists(m, has(m.data.reserved))
        max-wait: 1h
    - switch:
        - when: attributes["jorel-trigger"] == "until"
          steps: [send: ready-orders]
        - steps: [send: stuck-orders]

tests:
  - name: an order goes on as soon as it has both, in either order
    send:
      - {at: 0m, subscription: payments, data: {order: 1, paid: 30}}
      - {at: 1m, subscription: stock, data: {order: 2, reserved: true}}
      - {at: 2m, subscription: payments, data: {order: 2, paid: 45}}
      - {at: 9m, subscription: stock, data: {order: 1, reserved: true}}
    expect:
      - {at: 2m, topic: ready-orders, data: [{order: 2, reserved: true}, {order: 2, paid: 45}]}
      - {at: 9m, topic: ready-orders, attributes: {aggregation-id: "1"}}

  - name: an order that is only paid times out
    send:
      - {subscription: payments, data: {order: 1, paid: 30}}
    expect:
      - {at: 1h, topic: stuck-orders, attributes: {jorel-trigger: max-wait}}
