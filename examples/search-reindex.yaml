# Reindex a document 30 s after its last edit, and at least once a minute while the edits go on.
project-id: my-project
ingress-subscription: ingress-subs

default:
  topic-name: default-topic

routing:
  - message-type: document-edited
    topic-name: reindex
    delay: 30s
    aggregation: last
    max-wait: 1m

tests:
  - name: a burst of edits is one reindex
    send:
      - {at: 0s, data: {revision: 1}, attributes: &edit {message-type: document-edited, aggregation-id: doc-1}}
      - {at: 5s, data: {revision: 2}, attributes: *edit}
      - {at: 9s, data: {revision: 3}, attributes: *edit}
    expect:
      - {at: 39s, topic: reindex, data: {revision: 3}, attributes: {jorel-count: 3, jorel-trigger: due}}

  - name: steady editing does not put the reindex off for ever
    send:
      - {at: 0s, data: {revision: 1}, attributes: *edit}
      - {at: 25s, data: {revision: 2}, attributes: *edit}
      - {at: 50s, data: {revision: 3}, attributes: *edit}
      - {at: 75s, data: {revision: 4}, attributes: *edit}
    expect:
      - {at: 60s, topic: reindex, data: {revision: 3}, attributes: {jorel-trigger: max-wait}}
      - {at: 105s, topic: reindex, data: {revision: 4}, attributes: {jorel-trigger: due}}
