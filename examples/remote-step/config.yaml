# Totals each order in JavaScript, then prints it. Start the step first: npm install && npm start
project-id: my-project
ingress-subscription: ingress-subs

sinks:
  screen: {terminal: {}}

default:
  delay: 0
  steps:
    - remote: {address: "127.0.0.1:50051", timeout: 5s}
    - send: {sink: screen}

tests:
  - name: an order is totalled, an empty one is dropped, and a bad one fails alone
    send:
      - data: {items: [{cents: 2500, quantity: 4}]}
      - data: {items: []}
      - data: {note: no items}
    expect:
      - {sink: screen, data: {items: [{cents: 2500, quantity: 4}], total: 10000}, attributes: {size: large}}
      - dead-letter: the order has no items
