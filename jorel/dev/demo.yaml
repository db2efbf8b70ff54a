project-id: jorel-demo
ingress-subscription: ingress-subs

default:
  topic-name: default-topic

routing:
  - message-type: email
    topic-name: email-topic
  - message-type: order
    topic-name: order-topic
  - message-type: edit
    topic-name: search-topic
    aggregation: last
