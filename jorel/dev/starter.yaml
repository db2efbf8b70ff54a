---
project-id: jorel-test-project
ingress-subscription: ingress-subs

default:                      # mandatory: no message-type, or one that no route names
  topic-name: default-topic
  aggregation: no

routing:                      # optional; the first route that matches wins
  - message-type: cancel      # an ordinary type, with no special meaning
    topic-name: cancel-topic
    aggregation: no
