# Each order gains its customer's record. The step is in enrich.py.
project-id: my-project
ingress-subscription: ingress-subs

default:
  topic-name: default-topic

routing:
  - message-type: order
    topic-name: orders
    delay: 0s
    steps:
      - plugin:
          name: enrich:Enrich
          settings: {table: customers.csv, id-field: customer_id, into: customer}

tests:
  - name: an unknown customer costs only their own order
    send:
      - {data: {customer_id: 2}, attributes: &order {message-type: order}}
      - {data: {customer_id: 9}, attributes: *order}
      - {data: {customer_id: 1}, attributes: *order}
    expect:
      - {topic: orders, data: {customer_id: 2, customer: {id: "2", plan: pro, country: JP}}}
      - {topic: orders, data: {customer_id: 1, customer: {id: "1", plan: free, country: "NO"}}}
      - {dead-letter: Enrich raised KeyError, data: {customer_id: 9}}
